//go:build linux && cgo

package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCompareNeedsBothKernelsInOrder(t *testing.T) {
	data := []byte{0, 1, 255}
	require.NoError(t, compare(data, []byte{61, 70, 52}, senderValue, receiverValue))
	for _, ran := range [][]uint8{{}, {senderValue}, {receiverValue}, {receiverValue, senderValue}} {
		result := append([]byte(nil), data...)
		for _, value := range ran {
			for i, b := range result {
				result[i] = mixed(b, value)
			}
		}
		require.ErrorContains(t, compare(data, result, senderValue, receiverValue), "3 of 3 bytes", ran)
	}
}
