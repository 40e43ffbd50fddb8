package gpu

import (
	"reflect"
	"sync"
)

var plainTypes sync.Map // reflect.Type to bool

// PlainData reports whether values of t hold no Go pointer, so that their bytes
// mean the same on a GPU.
func PlainData(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case kind >= reflect.Bool && kind <= reflect.Complex128:
		return true
	case kind == reflect.Array:
		return PlainData(t.Elem())
	case kind != reflect.Struct:
		return false
	}
	if known, ok := plainTypes.Load(t); ok {
		return known.(bool)
	}
	plain := true
	for i := range t.NumField() {
		plain = plain && PlainData(t.Field(i).Type)
	}
	plainTypes.Store(t, plain)
	return plain
}
