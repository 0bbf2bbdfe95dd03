# shellcheck shell=bash
# actionlint and cargo-deny from conda-forge, as bin/*. `make lint` runs them.

# shellcheck source=../lib/conda.sh
. "$LAB_ROOT/lib/conda.sh"

conda_unpack . actionlint-1.7.12-h8bc977c_0.conda 1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209 bin
conda_unpack . cargo-deny-0.19.0-hb17b654_0.conda 2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8 bin
