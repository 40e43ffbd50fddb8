#!/bin/sh
# Runs the bundle's checks on a GPU. `make bundle` installs it as dist/run.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
export CUGO_TEST_DRIVER=gpu CUGO_TEST_COMMAND="$here/cugo"
export CUGO_TEST_CHAOS_PYTHON="env PYTHONPATH=$here/interop/python/src ${PYTHON:-python3} $here/interop/python/tests/chaos_client.py"
limit=4m # for a suite; one that hangs then shows its stacks

usage() {
	cat >&2 <<END
usage: $0 test [SUITE...] [-test.FLAG...]      the test suites, but for soak and chaos
       $0 sanitize [SUITE...] [-test.FLAG...]  the same under compute-sanitizer
       $0 soak [DURATION]                      four processes for 3m, or as long as given
       $0 chaos [DURATION]                     a server and 50 unruly clients, likewise
       $0 chaos-bench                          the launch time of that server
       $0 interop                              PyTorch, CuPy, JAX and cuda.core
       $0 bench [--json]                       the benchmark
END
	exit 2
}

# The suites that take little device memory. They run beside the first of the others, and do not count free memory.
light='forms kernels model norm warp'
heavy='collective conn core driver share store'

# play SUITE [FLAG...] runs one suite, and keeps its output, status and time.
play() {
	suite=$work/$1 start=$(date +%s) status=0
	shift
	$wrapper "$suite.test" -test.v -test.timeout="$limit" "$@" >"$suite.log" 2>&1 || status=$?
	echo "$status $(($(date +%s) - start))" >"$suite.status"
}

# report SUITE prints how it went.
report() {
	log=$work/$1.log verdict='ok  '
	read -r status seconds <"$work/$1.status"
	if [ -n "${CUGO_TEST_LOG:-}" ]; then cat "$log" >>"$CUGO_TEST_LOG"; fi
	if [ "$status" -eq 0 ] && [ "$1" != soak ] && [ "$1" != chaos ]; then
		grep -E -e '--- SKIP|ERROR SUMMARY' "$log" | sort | uniq || true
	else
		grep -v -E -e '^=== |--- PASS' "$log" || true
	fi
	if [ "$status" -ne 0 ]; then
		verdict=FAIL failed="$failed $1"
		echo "The errors of $1, in short:"
		grep -A1 -E 'Error:  |^FAIL: |SIG[A-Z]+:|panic:|[Ff]atal |output of child' "$log" | cut -c1-200 | awk '!seen[$0]++' | head -n 30
	fi
	echo "$verdict $1: $(grep -c -e '--- PASS' "$log") passed, $(grep -c -e '--- SKIP' "$log") skipped," \
		"$(grep -c -e '--- FAIL' "$log") failed, $seconds s"
}

# suites WRAPPER [SUITE...] [FLAG...] runs every suite even after one has failed. Those that are named run alone.
suites() {
	wrapper=$1 names='' beside='' failed='' began=$(date +%s)
	shift
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	tar -C "$work" --no-same-owner -xJf "$here/tests.tar.xz"
	chmod -R a+rX "$work"
	while [ $# -gt 0 ] && [ "${1#-}" = "$1" ]; do
		[ -f "$work/$1.test" ] || { echo "there is no suite $1" >&2; exit 2; }
		names="$names $1"
		shift
	done
	[ -n "$names" ] || names=" $heavy" beside=" $light"
	for name in $beside; do
		(export CUGO_TEST_SHARED_GPU=1 && play "$name" "$@") &
	done
	for name in $names; do
		play "$name" "$@"
		wait
		report "$name"
	done
	for name in $beside; do report "$name"; done
	if [ -n "$failed" ]; then
		echo "FAILED on the GPU:$failed"
		exit 1
	fi
	echo "PASSED on the GPU in $(($(date +%s) - began)) s:$names$beside"
}

[ $# -gt 0 ] || usage
command=$1
shift
# Freed memory is overwritten, so that a use after free in the driver crashes where it happens.
case $command in test | soak | chaos | interop) export GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=165 ;; esac
case $command in
test) export CUGO_TEST_KILLS="${CUGO_TEST_KILLS:-8}" && suites '' "$@" ;;
sanitize)
	# The raw driver's suite misuses memory on purpose.
	case ${1:--} in -*) set -- conn core model share soak "$@" ;; esac
	skip='KernelFault|KernelCannotWrite' # fault on purpose
	skip="$skip|FreeMemory|MemoryComesBack|HandlesCrossOnce|RepeatsTake|Largest" # count device memory, of which it takes a share
	skip="$skip|FreeWaitsForEvery|EachStreamWaitsOnly|OrderedOnlyOnRequest|MayBeDestroyed" # it waits for a held stream
	skip="$skip|LeaseCoversViews|OrderAndLease/streams_finish" # the same
	skip="$skip|BroadcastOfMore|BroadcastWithARank" # run NCCL's kernels, in other programs
	export CUGO_TEST_SANITIZER=1
	limit=10m
	suites 'compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 9' "$@" "-test.skip=$skip"
	;;
soak) export CUGO_TEST_SOAK="${1:-3m}" && limit=0 && suites '' soak ;;
chaos) export CUGO_TEST_CHAOS="${1:-3m}" && limit=0 && suites '' chaos ;;
chaos-bench) limit=0 && suites '' chaos -test.run='^$' -test.bench=. -test.benchtime=1x ;;
interop) exec "$here/interop/run" "$@" ;;
bench) PYTHONPATH=$here/interop/python/src exec "$here/bench" "$@" ;;
*) usage ;;
esac
