package mangled

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestName(t *testing.T) {
	for symbol, want := range map[string]string{
		"fill": "fill", "_Z4fillPfi": "fill", "_Z9histogramIfEvPT_": "histogram<float>", "_ZN3ops4tileILi1ELi2EEEvv": "ops::tile<1, 2>",
		"_ZN3ops5tableE": "ops::table", "_ZZ4fillPfiE4tile": "fill()::tile", "_ZZ4usedIiEvPT_E4tile": "used<int>()::tile",
		"_ZN12_GLOBAL__N_11kEv": "k", "_ZN16_INTERNAL_4_l_cu1gEf": "g", "_Z": "_Z", "_Z9short": "_Z9short", "": "",
	} {
		assert.Equal(t, want, Name(symbol), symbol)
	}
}

func TestText(t *testing.T) {
	assert.Equal(t, "'fill' calls ops::f, and not A_Z1fv", Text("'_Z4fillPfi' calls _ZN3ops1fEv, and not A_Z1fv"))
}
