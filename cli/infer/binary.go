package infer

import (
	"errors"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// ownColumns returns the schema that a binary format carries. Times without a zone, and Parquet's INT96,
// are read as microseconds, so a column that holds finer ones becomes a timestamp(9).
func (s *starter) ownColumns(format components.Format) (*yaml.Node, error) {
	own, err := readColumns(s.job)
	if err != nil {
		return nil, err
	}
	fields := own.Fields()
	for i, field := range fields {
		finer := withNanoseconds(field.Type)
		if arrow.TypeEqual(finer, field.Type) {
			continue
		}
		err := s.reopen(func(content io.Reader) error { return findNanoseconds(format, content, schema.Of(field)) })
		if errors.Is(err, schema.ErrNanoseconds) { // any other fault is left for the run to report
			fields[i].Type = finer
		}
	}
	return typeNode(arrow.StructOf(fields...)), nil
}

// readColumns has file_input read the schema.
func readColumns(job *yaml.Node) (*arrow.Schema, error) {
	text, err := marshal(job)
	if err != nil {
		return nil, err
	}
	graph, err := jobfile.Load("starter.yaml", jobfile.Options{Types: file.Types(), Text: text})
	if faults := (jobfile.Faults{}); errors.As(err, &faults) {
		return nil, errors.New(faults[0].Message)
	} else if err != nil {
		return nil, err
	}
	return graph.Sources[0].Plan.Ports[0].Schema, nil
}

// withNanoseconds returns a type with timestamp(9) for each of its timestamps.
func withNanoseconds(t arrow.DataType) arrow.DataType {
	switch t := t.(type) {
	case *arrow.TimestampType:
		return schema.TimestampNano
	case *arrow.ListType:
		element := t.ElemField()
		element.Type = withNanoseconds(element.Type)
		return arrow.ListOfField(element)
	case *arrow.StructType:
		fields := t.Fields()
		for i := range fields {
			fields[i].Type = withNanoseconds(fields[i].Type)
		}
		return arrow.StructOf(fields...)
	}
	return t
}

// findNanoseconds reads some columns of a file until a time is too fine for them.
func findNanoseconds(format components.Format, content io.Reader, columns *arrow.Schema) error {
	split := format.PlanSplitter(&components.Plan{}, &components.Input{})
	splitter, err := split(content, components.Target{Schema: columns})
	if err != nil {
		return err
	}
	return codec.EachBlock(splitter, func(_ codec.Block, decoded codec.Decoded) error {
		if slices.ContainsFunc(decoded.Rejects, func(r schema.RowError) bool { return errors.Is(r.Err, schema.ErrNanoseconds) }) {
			return schema.ErrNanoseconds
		}
		return nil
	})
}

func typeNode(t arrow.DataType) *yaml.Node {
	switch t := t.(type) {
	case *arrow.ListType:
		return listOf(typeNode(t.Elem()))
	case *arrow.StructType:
		node := mapping()
		for _, field := range t.Fields() {
			node.Content = append(node.Content, scalar(field.Name), typeNode(field.Type))
		}
		return node
	}
	return scalar(schema.TypeName(t))
}
