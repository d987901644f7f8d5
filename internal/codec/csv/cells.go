package csv

import (
	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// This file lends the rules for names and values to formats that find their cells in another way.

// FindColumns returns the position of each column among a header's names, and how many of them it has found.
func FindColumns(fields []arrow.Field, names []string) (positions []int, found int, err error) {
	l, found, err := matchHeader(fields, names)
	if err != nil {
		return nil, found, err
	}
	return l.positions, found, nil
}

// Values reads the text of single cells. As in a message, each must have one meaning by itself.
type Values struct {
	plan   *plan
	styles []style
}

// NewValues returns the fault in the options, if any.
func NewValues(target codec.Target, options Options) (*Values, error) {
	p, err := newPlan(target, options, false)
	if err != nil {
		return nil, err
	}
	styles, _ := newSurvey(&p.settings, '\t', p.fields).styles() // a tab says nothing about the decimal mark
	return &Values{p, styles}, nil
}

// Parser returns what appends a value of the given column, which must not be nested. It is for one goroutine.
func (v *Values) Parser() func(to *schema.Builder, column int, text []byte) error {
	c := &column{batch: &batch{plan: v.plan}}
	return func(to *schema.Builder, column int, text []byte) error {
		c.field, c.style, c.parsed = &v.plan.fields[column], &v.styles[column], to
		if err := c.parse(text); err != nil {
			return c.withRemedy(err, text)
		}
		return nil
	}
}
