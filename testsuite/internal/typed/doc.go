// Package typed is what "cugo gen" makes of kernels with every kind of parameter.
package typed

//go:generate go tool cugo gen -o typed_cu.go --arch compute_75 --arch sm_90 --flag --use_fast_math -DOFFSET=1000 --kernel fill<float,2> --kernel FillShorts=fill<short,3> archs.cu forms.cu
