#!/bin/sh
# Runs the bundle's checks on a GPU. `make bundle` installs it as dist/run.
set -eu
here=$(cd "$(dirname "$0")" && pwd)

usage() {
	cat >&2 <<END
usage: $0 test [SUITE...] [-test.FLAG...]      the test suites
       $0 sanitize [SUITE...] [-test.FLAG...]  the same under compute-sanitizer
       $0 soak [DURATION]                      four processes for 3m, or as long as given
       $0 interop                              PyTorch, CuPy and cuda.core
       $0 bench [--json]                       the benchmark
END
	exit 2
}

# suites WRAPPER [SUITE...] [FLAG...] runs every suite even after one has failed.
suites() {
	wrapper=$1 names='' failed=''
	shift
	while [ $# -gt 0 ] && [ "${1#-}" = "$1" ]; do
		[ -f "$here/tests/$1.test.gz" ] || { echo "there is no suite $1" >&2; exit 2; }
		names="$names $1"
		shift
	done
	[ -n "$names" ] || names=$(cd "$here/tests" && for file in *.test.gz; do printf ' %s' "${file%.test.gz}"; done)
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	for name in $names; do
		gzip -dc "$here/tests/$name.test.gz" >"$work/$name.test"
		chmod 755 "$work" "$work/$name.test"
		start=$(date +%s) status=0
		# shellcheck disable=SC2086 # the wrapper is a command with its arguments
		CUGO_TEST_DRIVER=gpu $wrapper "$work/$name.test" -test.v -test.timeout=10m "$@" >"$work/log" 2>&1 || status=$?
		if [ -n "${CUGO_TEST_LOG:-}" ]; then cat "$work/log" >>"$CUGO_TEST_LOG"; fi
		if [ $status -eq 0 ] && [ "$name" != soak ]; then
			grep -E -e '--- SKIP|ERROR SUMMARY' "$work/log" | sort | uniq || true
		else
			grep -v -E -e '^=== |--- PASS' "$work/log" || true
		fi
		verdict='ok  '
		if [ $status -ne 0 ]; then verdict=FAIL failed="$failed $name"; fi
		echo "$verdict $name: $(grep -c -e '--- PASS' "$work/log") passed, $(grep -c -e '--- SKIP' "$work/log") skipped," \
			"$(grep -c -e '--- FAIL' "$work/log") failed, $(($(date +%s) - start)) s"
	done
	if [ -n "$failed" ]; then
		echo "FAILED on the GPU:$failed"
		exit 1
	fi
	echo "PASSED on the GPU:$names"
}

[ $# -gt 0 ] || usage
command=$1
shift
case $command in
test) suites '' "$@" ;;
sanitize)
	# The raw driver's suite misuses memory on purpose. In the model, the sanitizer reports writes as out
	# of bounds that pass the simulator's checks, where threads free and allocate at once.
	case ${1:--} in -*) set -- core share conn "$@" ;; esac
	skip='KernelFault|KernelCannotWrite' # fault on purpose
	skip="$skip|FreeMemory|MemoryComesBack|HandlesCrossOnce|RepeatsTake" # count device memory, of which it takes a share
	skip="$skip|FreeWaitsForEvery|EachStreamWaitsOnly|OrderedOnlyOnRequest" # it makes one stream wait for another's kernel
	skip="$skip|IsKilled|RandomKills|Stalled" # it reports a read of a dead exporter's memory
	skip="$skip|^TestCloseRacesWithUse" # crashed in a graph's launch, and only under it
	export CUGO_TEST_SANITIZER=1
	suites 'compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 9' "$@" "-test.skip=$skip"
	;;
soak) export CUGO_TEST_SOAK="${1:-3m}" && suites '' soak ;;
interop) exec "$here/interop/run" "$@" ;;
bench) exec "$here/bench" "$@" ;;
*) usage ;;
esac
