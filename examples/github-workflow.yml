# Copy this to .github/workflows/lowp.yml. It fails a pull request that makes a kernel less accurate
# or slower, and shows the verdicts on the run's summary page.
name: Speed and ULP error

on: pull_request

permissions:
  contents: read

concurrency:
  group: lowp-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      # HEAD is the pull request merged into its base, so the base is HEAD's first parent.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # In another project, install lowp-kernels here as well.
      - run: pip install .
      - run: lowp continuous HEAD~1 HEAD --markdown lowp.md --junit lowp.xml
      - if: ${{ !cancelled() && hashFiles('lowp.md') != '' }}
        run: cat lowp.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: lowp
          path: |
            lowp.md
            lowp.xml
