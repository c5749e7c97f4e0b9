# A browser for `make test-page`, with the libraries that its package leaves to the
# system.
name: tenon-browser
channels:
  - conda-forge
dependencies:
  - firefox=157
  - geckodriver=0.37
  - alsa-lib
  - gtk3
