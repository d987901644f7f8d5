// Package infer proposes a schema for a file, and a job that reads it.
package infer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/internal/jobfile"
	"github.com/jobrun/jobrun/schema"
)

// The sample ends after this many rows or bytes.
const (
	SampleRows  = 10_000
	sampleBytes = 64 << 20
)

// Starter returns a job that reads the file and prints its rows. Of format, only Type and Encoding count.
func Starter(path string, format components.Format) ([]byte, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// The path must stay text, whatever it holds that a job file would take for a variable or a glob.
	literal := strings.NewReplacer("*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`, `\`, `\\`).Replace(path)
	input := mapping("type", "file_input", "path", literal)
	if options := mapping("type", format.Type, "encoding", format.Encoding); len(options.Content) > 0 {
		input.Content = append(input.Content, scalar("format"), options)
	}
	job := mapping()
	job.Content = []*yaml.Node{scalar("components"), {Kind: yaml.MappingNode, Content: []*yaml.Node{
		scalar("rows"), input,
		scalar("show"), mapping("type", "file_output", "from", "rows", "path", "-"),
	}}}

	var columns *yaml.Node
	err = file.Sample(path, format, func(format components.Format, content io.Reader) (err error) {
		if format.Binary() {
			columns, err = ownColumns(job)
			return err
		}
		job.HeadComment = fmt.Sprintf("The types suit the first %d rows. Use decimal(p,s) for money, and add \"not null\" where a value is required.", SampleRows)
		columns, err = guessColumns(format.Type, io.LimitReader(content, sampleBytes))
		return err
	})
	if err != nil {
		return nil, err
	}
	input.Content = append(input.Content, scalar("schema"), columns)
	return marshal(job)
}

func guessColumns(format string, content io.Reader) (*yaml.Node, error) {
	read := map[string]func(io.Reader, *shape) error{"csv": readCSV, "json": readJSON, "xml": readXML}[format]
	if read == nil {
		return nil, fmt.Errorf("the format %s does not show its columns", format)
	}
	row := new(shape)
	if err := read(content, row); err != nil {
		return nil, err
	}
	for _, field := range row.fields {
		if !utf8.ValidString(field.name) {
			return nil, errors.New("the header is not UTF-8; name its character set, as in --encoding windows-1252")
		}
	}
	if len(row.fields) == 0 {
		return nil, fmt.Errorf("found no %s rows to take the columns from", format)
	}
	return row.node(), nil
}

// ownColumns has file_input read the schema that a binary format carries.
func ownColumns(job *yaml.Node) (*yaml.Node, error) {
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
	return typeNode(arrow.StructOf(graph.Sources[0].Plan.Ports[0].Schema.Fields()...)), nil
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

// mapping takes keys and values in turn, and leaves out the empty ones.
func mapping(pairs ...string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			node.Content = append(node.Content, scalar(pairs[i]), scalar(pairs[i+1]))
		}
	}
	return node
}

func marshal(node *yaml.Node) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(node), encoder.Close())
	return text.Bytes(), err
}
