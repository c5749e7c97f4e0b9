"""Takes a picture of a page from `tenon plan --html`, with the browser of `make test-page`."""

import argparse
import os
from pathlib import Path

from selenium import webdriver

BROWSER = Path(__file__).resolve().parents[1] / "build/browser"

# Nothing is reported, updated or downloaded.
PREFERENCES: dict[str, bool | int | str] = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}
ENVIRONMENT = {
    "MOZ_CRASHREPORTER_DISABLE": "1",
    "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",  # Or services.settings.server is ignored.
    # Firefox's package does not look in its own environment for these.
    "LD_LIBRARY_PATH": str(BROWSER / "lib"),
    "FONTCONFIG_PATH": str(BROWSER / "etc/fonts"),
}


def open_browser(
    width: int, dark: bool = False, scale: float = 1.0, console: bool = False
) -> webdriver.Firefox:
    """A headless Firefox, `width` CSS pixels wide, with `scale` real pixels to each.

    With `console`, handlers of `browser.script` can hear what pages log and throw.
    """
    options = webdriver.FirefoxOptions()
    options.binary_location = str(BROWSER / "bin/FirefoxApp/firefox")
    options.add_argument("-headless")
    options.enable_bidi = console
    for name, value in PREFERENCES.items():
        options.set_preference(name, value)
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0 if dark else 1)
    options.set_preference("layout.css.devPixelsPerPx", str(scale))
    # Given the driver's path, Selenium does not start its manager, which downloads and reports.
    service = webdriver.FirefoxService(
        str(BROWSER / "bin/geckodriver"), env={**os.environ, **ENVIRONMENT}
    )
    browser = webdriver.Firefox(options, service)
    browser.set_window_size(width, 1400)
    return browser


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("picture", type=Path, help="the PNG file to write")
    parser.add_argument("--width", type=int, default=1200, help="of the window, in CSS pixels")
    parser.add_argument("--scale", type=float, default=1.5, help="pixels for each CSS pixel")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--tables", action="store_true", help="keep the tables under the charts")
    args = parser.parse_args()
    if not args.page.is_file():
        parser.error(f"{args.page} is not a file")
    if not BROWSER.is_dir():
        parser.error("there is no browser; run `make build/page.stamp`")

    with open_browser(args.width, args.dark, args.scale) as browser:
        browser.get(args.page.resolve().as_uri())
        if not args.tables:
            browser.execute_script("document.getElementById('tables').hidden = true")
        args.picture.write_bytes(browser.find_element("tag name", "body").screenshot_as_png)


if __name__ == "__main__":
    main()
