package expr

import (
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

var firstRow = schema.Of(schema.Column(RowNumberColumn, schema.Long))

// valueOf returns as JSON what an expression without columns gives, or else its fault.
func valueOf(text string, scope Scope) string {
	e, err := Compile(text, scope)
	if err != nil {
		return "refused: " + err.Error()
	}
	column, failed := e.Eval(array.NewRecord(firstRow, []arrow.Array{schema.WrapValues(schema.Long, []int64{1}, nil)}, 1))
	if failed != nil {
		return "failed: " + failed[0].Err.Error()
	}
	return string(schema.AppendJSON(nil, column, 0))
}

func TestEveryFunctionGivesWhatItsExampleSays(t *testing.T) {
	seen := map[string]bool{}
	for _, family := range families() {
		for _, fn := range family.functions {
			if got := valueOf(fn.example, Scope{Schema: firstRow, RunTime: time.Now().Truncate(time.Millisecond)}); got != fn.gives {
				t.Errorf("%s = %s, want %s", fn.example, got, fn.gives)
			}
			if name := fn.names()[0]; !strings.Contains(strings.ToLower(fn.example), name) {
				t.Errorf("the example of %s does not use it", name)
			}
			for _, name := range fn.names() {
				if _, aggregates := aggregateNames()[name]; seen[name] || aggregates {
					t.Errorf("%s is defined twice", name)
				}
				seen[name] = true
			}
		}
	}
}
