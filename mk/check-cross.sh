#!/bin/sh
# Checks that the module builds for linux/arm64, and that where it cannot be
# built, each public package stops with the one message that says why.
set -eu
GO=${GO:-go}
CROSS_CC=${CROSS_CC:-aarch64-linux-gnu-gcc}
export GOWORK=off

if ! command -v "${CROSS_CC%% *}" >/dev/null; then
	echo "check-cross: $CROSS_CC not found; install gcc-aarch64-linux-gnu, or set CROSS_CC" >&2
	exit 1
fi
CGO_ENABLED=1 GOOS=linux GOARCH=arm64 CC=$CROSS_CC "$GO" build ./...
echo "linux/arm64: builds"

public=$("$GO" list ./bindings/... ./core/... ./sim | grep -v /internal/)
for target in CGO_ENABLED=0 GOOS=darwin GOOS=windows; do
	# shellcheck disable=SC2086 # one word for each package
	if said=$(env CGO_ENABLED=0 "$target" "$GO" build $public 2>&1); then
		echo "check-cross: with $target the build should fail" >&2
		exit 1
	fi
	said=$(echo "$said" | grep -v '^#')
	if [ "$(echo "$said" | wc -l)" -ne 1 ] || ! echo "$said" | grep -q cugo_needs_Linux; then
		printf 'check-cross: with %s the build should give one message, but gave:\n%s\n' "$target" "$said" >&2
		exit 1
	fi
	echo "$target: stops with one message"
done
