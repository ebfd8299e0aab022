# A tag such as v0.1.0 makes a draft release with wheels and binaries. Started by hand, it only builds them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, image: manylinux_2_28_x86_64 }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, image: manylinux_2_28_aarch64 }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    # An old glibc, so that the binaries run wherever the wheels do.
    container: ${{ matrix.image && format('quay.io/pypa/{0}', matrix.image) || '' }}
    timeout-minutes: 120
    env:
      CARGO_PROFILE_RELEASE_STRIP: symbols
      MACOSX_DEPLOYMENT_TARGET: "11.0"
      TARGET_NAME: ${{ matrix.target }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install Python, and the Perl that OpenSSL's build needs
        if: matrix.image
        run: |
          dnf install --assumeyes perl-core
          echo /opt/python/cp314-cp314/bin >> "$GITHUB_PATH"
      - if: ${{ !matrix.image }}
        uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: "1.100"
      - name: Build the wheel
        run: |
          python -m pip install maturin==1.17.3
          maturin build --release --features ssl-vendored --out dist
      - name: Build the binaries
        run: |
          cargo build --release --locked -p bqferry --features ssl-vendored
          cp LICENSE target/release/
          tar -czf "dist/bqferry-$TARGET_NAME.tar.gz" -C target/release bqferry source-bigquery target-bigquery LICENSE
      - name: Run the demo from both
        run: |
          target/release/bqferry demo
          python -m interop.install --wheel dist/*.whl wheel
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Draft the release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.whl *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *
