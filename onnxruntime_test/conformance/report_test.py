from onnxruntime_test.conformance import report


def test_the_page_has_what_the_cases_give():
    page = report.true_page()
    assert "Unexplained" not in page
    assert page == report.PAGE.read_text(), "run `make operators`"
