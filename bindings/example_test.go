package bindings_test

import (
	"errors"
	"fmt"

	"github.com/cugo/cugo/bindings"
)

func ExampleResult() {
	err := fmt.Errorf("allocate: %w", bindings.ErrOutOfMemory)
	fmt.Println(err, errors.Is(err, bindings.ErrOutOfMemory))
	// Output: allocate: CUDA_ERROR_OUT_OF_MEMORY true
}

func ExampleLaunchAttributeValue() {
	attr := bindings.LaunchAttribute{ID: bindings.LaunchAttributeClusterDimension}
	dim := attr.Value.ClusterDim()
	dim.X, dim.Y, dim.Z = 2, 1, 1
	fmt.Println(attr.ID, attr.Value.ClusterDim().X)
	// Output: CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION 2
}
