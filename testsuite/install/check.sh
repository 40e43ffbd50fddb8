#!/usr/bin/env bash
# Installs the committed HEAD as a user would, outside the checkout: first from a git
# repository, then from a module zip. Uncommitted changes play no part.
set -euo pipefail
cd "$(dirname "$0")/../.."

go=${GO:-go}
version=v0.1.0
: "${CUGO_LIBNVRTC:?must name the NVRTC that made examples/norm}"
: "${PYTHON:?must name a Python that has pip, setuptools, safetensors and what the wheel needs}"
simulator=$PWD/dist/sim
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export GOWORK=off GOFLAGS='-modcacherw -trimpath'
export CUGO_LIBCUDA=$work/absent.so # the same result with a GPU as without
unset CUGO_SIM CUDA_VISIBLE_DEVICES GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE

fail() {
	echo "FAIL $*" >&2
	exit 1
}

# expect WHAT PATTERN COMMAND... needs COMMAND to succeed, with output that matches the glob PATTERN.
expect() {
	local what=$1 pattern=$2 output
	shift 2
	output=$("$@") || fail "$what: $* failed: $output"
	# shellcheck disable=SC2053 # it is a pattern
	[[ $output == $pattern ]] || fail "$what: got \"$output\", want \"$pattern\""
	echo "ok   $what"
}

# first_program prints the whole program of the guide to getting started.
first_program() {
	awk '/^```go$/ { inside = 1; block = ""; next }
		/^```$/ { if (inside && block ~ /(^|\n)package main\n/) { printf "%s", block; found = 1; exit } inside = 0 }
		inside { block = block $0 "\n" }
		END { exit !found }' "$work/source/docs/getting-started.md"
}

# guide_part prints the section of the guide to kernels that has its steps.
guide_part() { awk '/^## / { inside = /to a test$/ } inside' "$work/source/docs/kernels.md"; }

# follow_guide saves the guide's files and runs its commands, in its order.
follow_guide() {
	guide_part | awk '/^`[a-z_.]+`:$/ { split($0, parts, "`"); file = parts[2] }
		/^```$/ { if (kind != "sh") print "END_OF_FILE"; kind = ""; next }
		/^```/ { kind = substr($0, 4); if (kind != "sh") print "cat >" file " <<\"END_OF_FILE\""; next }
		kind != ""' | PATH=$(dirname "$(command -v "$go")"):$PATH bash -e
}

# typed_kernel goes from a .cu file to a passing test, in a new module.
typed_kernel() {
	local route=$1 file
	mkdir "$work/$route/norm"
	cd "$work/$route/norm"
	expect "$route: the guide leads from a .cu file to a passing test" $'PASS\nok*example.com/norm*' follow_guide
	for file in *.cu *.go; do
		cmp "$file" "$work/source/examples/norm/$file" || fail "$route: the guide's $file is not that of examples/norm, which runs on a GPU"
	done
	CUGO_LIBNVRTC=$work/absent.so expect "$route: the generated file needs no NVRTC" 'ok*' "$go" test -count=1 .
	# The results stay right, so only sim.Check can fail the test.
	sed -i '2a out[blockIdx.x * width] = threadIdx.x; __syncthreads();' norm.cu
	"$go" generate
	expect "$route: a race fails the test, and is named by its line" '*FAIL*data race: kernel rms_norm:*norm.cu:3 *' refuses "$go" test .
	sed -i 's/out, in, 2, 1e-6/out, in, float32(1e-6), int32(2)/' norm_test.go
	expect "$route: swapped arguments do not compile" '*cannot use float32*' refuses "$go" test .
}

# store_and_wheel loads a file with the installed command, and reads it with a wheel made from the same download.
store_and_wheel() {
	local route=$1
	mkdir "$work/$route/store"
	cd "$work/$route/store"
	cp -r "$GOMODCACHE/$module@$version/python" source
	"$PYTHON" -m pip wheel --quiet --no-index --no-deps --no-build-isolation ./source
	"$PYTHON" -m venv --system-site-packages --without-pip env
	env/bin/python -m pip install --quiet --no-index cugo-*.whl
	env/bin/python -c 'import numpy, safetensors.numpy as s; s.save_file({"w": numpy.arange(4, dtype="f4")}, "in.safetensors")'
	export CUGO_STORE=$PWD/socket
	"$GOBIN/cugo" serve 2>serve.log &
	# shellcheck disable=SC2064 # the server's pid is wanted now
	trap "kill $! && wait" EXIT
	for _ in {1..100}; do [ -S socket ] || sleep 0.1; done
	expect "$route: its store loads a file" '*loaded model, version 1,*' "$GOBIN/cugo" load model in.safetensors
	PYTHONPATH='' LD_LIBRARY_PATH=$simulator expect "$route: the wheel reads that entry, and puts another" '\[0. 1. 2. 3.\]' env/bin/python -c '
import cugo.store
store = cugo.store.connect()
values = store.open("model")["w"].download()
store.put("doubled", {"w": 2 * values}).close()
print(values)'
	expect "$route: the command saves that one" '*saved doubled*' "$GOBIN/cugo" save doubled out.safetensors
	expect "$route: the file has its values" '\[0. 2. 4. 6.\]' env/bin/python -c 'import safetensors.numpy as s; print(s.load_file("out.safetensors")["w"])'
}

linked_modules() { "$go" version -m "$1" | awk '$1 == "dep" { print $2 }' | sort | xargs; }

# refuses COMMAND... prints the output of a command that must fail.
refuses() { ! "$@" 2>&1; }

# use ROUTE does what a new user does, with an empty module cache.
use() {
	local route=$1 target
	export GOMODCACHE=$work/$route/cache GOBIN=$work/$route/bin
	mkdir -p "$work/$route/app"
	cd "$work/$route/app"
	first_program >main.go || fail "the guide has no whole Go program"
	"$go" mod init app 2>/dev/null
	target=$(awk '$1 == "go" && $2 == "get" { print $3; exit }' "$work/source/README.md")
	[[ $target == "$module"* ]] || fail "README.md has no \"go get $module...\" line"
	"$go" get "$target"
	"$go" build -o app .
	expect "$route: the guide's program links cugo and x/sys alone" "$module golang.org/x/sys" linked_modules app
	expect "$route: it does not fall back to the simulator" '*no CUDA driver*' refuses ./app

	cat >sim.go <<-END
		package main

		import "$module/sim"

		func init() {
			if err := sim.Enable(sim.Config{}); err != nil {
				panic(err)
			}
		}
	END
	"$go" get "$module/sim"
	expect "$route: it runs on the simulator" 'frame 1: \[1 2 3 4\]' "$go" run .

	cp -r "$GOMODCACHE/$module@$version/examples/hello" hello
	expect "$route: a copy of examples/hello runs" '\[2 4 6 8\]' "$go" run -tags sim ./hello

	"$go" install "$module/cmd/cugo@$version"
	expect "$route: the installed command knows its version" "cugo $version *" "$GOBIN/cugo" version
	expect "$route: its demo verifies" $'*\nverified *' "$GOBIN/cugo" demo

	expect "$route: its demo of the store verifies" $'*\nverified *' "$GOBIN/cugo" demo store
	cp -r "$GOMODCACHE/$module@$version/examples/norm" norm
	(cd norm && expect "$route: its gen finds examples/norm current" '*' "$GOBIN/cugo" gen --check norm.cu)

	(typed_kernel "$route")
	(store_and_wheel "$route")
}

mkdir "$work/source"
git archive HEAD | tar -x -C "$work/source"
cd "$work/source"
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
git -c init.defaultBranch=main init -q
git add -f .
git -c user.name=check -c user.email=check@invalid commit -q -m HEAD
git tag "$version"
module=$("$go" list -m)

# Dependencies come through the user's own settings. After that, nothing leaves this machine.
"$go" mod download
dependencies=file://$("$go" env GOMODCACHE)/cache/download
export GOSUMDB=off GIT_ALLOW_PROTOCOL=file

(
	export GOPROXY=$dependencies GONOPROXY=$module
	export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=url.file://$work/source.insteadOf GIT_CONFIG_VALUE_0=https://$module
	use git
)

# The zip is the one that the go command has just made, by the rules that a proxy follows.
mkdir -p "$work/proxy/$module/@v"
cp "$work/git/cache/cache/download/$module/@v/$version".{info,mod,zip} "$work/proxy/$module/@v"
echo "$version" >"$work/proxy/$module/@v/list"
(
	export GOPROXY=file://$work/proxy,$dependencies GONOPROXY=none
	use zip

	# Vendoring keeps only the folders of Go packages, so it loses a C header that lies elsewhere.
	"$go" mod vendor
	expect "zip: the guide's program runs when vendored" 'frame 1: \[1 2 3 4\]' "$go" run -mod=vendor .
)
echo "PASS: $module installs"
