// Package infer proposes a schema for a file, and a job that reads it.
package infer

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/internal/codec"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/codec/parquet"
	"github.com/jobrun/jobrun/internal/jobfile"
	"github.com/jobrun/jobrun/schema"
)

// The sample ends after this many rows or bytes.
const (
	SampleRows  = 10_000
	sampleBytes = 64 << 20
)

const advice = `Use decimal(p,s) for money, and add "not null" where a value is required.`

// Starter returns a job that reads the file and prints its rows. Of format, Type and Encoding
// count, and for CSV the settings that say where the cells are.
func Starter(path string, format components.Format) ([]byte, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// A file that exists is never taken for a glob, but its name may look like a variable.
	input := mapping("type", "file_input", "path", strings.ReplaceAll(path, "${", "$${"))
	if options := mapping("type", format.Type, "encoding", format.Encoding); len(options.Content) > 0 {
		input.Content = append(input.Content, scalar("format"), options)
	}
	job := mapping()
	job.Content = []*yaml.Node{scalar("components"), {Kind: yaml.MappingNode, Content: []*yaml.Node{
		scalar("rows"), input,
		scalar("show"), mapping("type", "file_output", "from", "rows", "path", "-"),
	}}}

	given := format
	var columns *yaml.Node
	var nanoseconds bool
	reopen := func(read func(io.Reader) error) error {
		return file.Sample(path, format, func(_ components.Format, content io.Reader) error { return read(content) })
	}
	err = file.Sample(path, format, func(format components.Format, content io.Reader) error {
		if format.Type == "csv" {
			found, err := guessCSV(content, format, reopen)
			if err == nil {
				job.HeadComment = "The types suit every row. " + advice
				input.Content, columns = append(input.Content, found.settings()...), found.columns
			}
			return err
		}
		if format.Binary() {
			own, err := ownColumns(job)
			if err == nil {
				columns, nanoseconds = typeNode(arrow.StructOf(own.Fields()...)), hasNanoseconds(path, format.Type, content, own)
			}
			return err
		}
		found, err := guessNested(content, format)
		if err == nil {
			job.HeadComment = "The types suit every row. " + advice
			columns = found.write(job.Content[1], given)
		}
		return err
	})
	if errors.Is(err, file.ErrUnknownExtension) {
		return nil, errors.New("its extension does not tell the format; say which it is, as in --format csv")
	} else if err != nil {
		return nil, err
	}
	if nanoseconds {
		truncate := scalar("truncate")
		truncate.LineComment = "timestamps hold microseconds; declare a string to keep every digit"
		input.Content = append(input.Content, scalar("on_nanoseconds"), truncate)
	}
	input.Content = append(input.Content, scalar("schema"), columns)
	return marshal(job)
}

// ownColumns has file_input read the schema that a binary format carries.
func ownColumns(job *yaml.Node) (*arrow.Schema, error) {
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

// hasNanoseconds tries the first rows of a Parquet or Arrow file. Any other fault is left for the run to report.
func hasNanoseconds(path, format string, content io.Reader, columns *arrow.Schema) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var splitter codec.Splitter
	if format == "parquet" {
		size, _ := f.Seek(0, io.SeekEnd)
		splitter, err = parquet.NewSplitter(f, size, codec.Target{Schema: columns})
	} else {
		splitter, err = arrowcodec.NewSplitter(content, codec.Target{Schema: columns})
	}
	tooFine := func(reject schema.RowError) bool { return errors.Is(reject.Err, schema.ErrNanoseconds) }
	for rows := int64(0); err == nil && rows < SampleRows; {
		var block codec.Block
		var decoded codec.Decoded
		if block, err = splitter.Next(); err == nil {
			decoded, err = block.Decode()
		}
		if slices.ContainsFunc(decoded.Rejects, tooFine) {
			return true
		} else if err == nil {
			rows += decoded.Record.NumRows() + int64(len(decoded.Rejects))
		}
	}
	return errors.Is(err, schema.ErrNanoseconds)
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
