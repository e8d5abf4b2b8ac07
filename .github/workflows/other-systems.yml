# The tests on real Windows and macOS. This workflow has not run yet.
name: Windows and macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  first-answer:
    name: pip install and a first answer, on ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install .
      - run: jupyter llm chat HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0 "What is the capital of France?" --max-tokens 20
      - run: jupyter llm doctor

  tests:
    name: Tests on ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Allow the long paths in the engine's source
        if: runner.os == 'Windows'
        run: Set-ItemProperty HKLM:\SYSTEM\CurrentControlSet\Control\FileSystem LongPathsEnabled 1
      # Without CI, the tests that need Ollama, Chromium or simulated cards skip.
      - run: env -u CI python run.py test
        shell: bash
