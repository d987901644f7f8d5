package json

import (
	"errors"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Dialect is JSON with types of its own, as a protocol may have for its messages.
// It has no envelopes, and a null member is left out when a row is written.
type Dialect struct {
	// Scanner returns nil if JSON's own spelling of the type holds in the dialect too.
	Scanner func(arrow.DataType) Scanner
	// IsScalar reports whether the object at i stands for one value, and so is no struct.
	IsScalar func(in lex.Text, i int) bool
	// Convert takes a value of valid syntax that no scanner has read. It appends it, or else returns
	// the part of it that the rules of all formats are to read.
	Convert func(t arrow.DataType, to *schema.Builder, value []byte, setNull bool) (plain []byte, err error)

	// Check refuses the fields that cannot be written. Messages put the prefix before their names.
	Check func(fields []arrow.Field, prefix string) error
	// Printer returns nil if the type is written as in JSON.
	Printer func(arrow.DataType) Printer
	// NullElement is the fault of a list that holds a null.
	NullElement error
}

type (
	// Scanner appends the value at i if that has its usual spelling, and returns its end, or else -1.
	Scanner func(in lex.Text, i int, to *schema.Builder) (end int)
	// Printer writes a value that is not null.
	Printer func(dst []byte, column arrow.Array, row int) ([]byte, error)
)

// ErrWrongType is returned by [Dialect.Convert] for the decoder to put into words.
var ErrWrongType = errors.New("the value is of the wrong type")

func (p *parser) convertInDialect(n *node, i, end int) error {
	if n.kind >= kindStruct {
		return p.wrongType(n, i, end)
	}
	value := p.in.Slice(i, end)
	plain, err := p.dialect.Convert(n.dataType, n.target(), value, p.setNull)
	switch {
	case errors.Is(err, ErrWrongType):
		return p.wrongType(n, i, end)
	case plain == nil:
		return err
	}
	start := i + cap(value) - cap(plain)
	return p.parse(n, start, p.skip(start, 0))
}
