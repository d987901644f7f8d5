// Package infer proposes a schema for a file, and a job that reads it.
package infer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
)

const advice = `The types suit every row. Use decimal(p,s) for money, and add "not null" where a value is required.`

// guessers has the formats whose columns must be found from their values. Each returns the schema, and adds the settings
// that the file needs to the job. A format that carries its schema needs none.
var guessers = map[string]func(*starter, io.Reader) (*yaml.Node, error){
	"csv": (*starter).csv, "json": (*starter).json, "xml": (*starter).xml, "fixed": (*starter).fixed, "xlsx": (*starter).xlsx,
}

// starter is the job that is being written for a file.
type starter struct {
	job, input *yaml.Node
	path       string
	given      components.Format
}

func (s *starter) reopen(read func(io.Reader) error) error {
	return file.Sample(s.path, s.given, func(_ components.Format, content io.Reader) error { return read(content) })
}

// Starter returns a job that reads the file and prints its rows. Of format, Type and Encoding
// count, and for CSV the settings that say where the cells are.
func Starter(path string, format components.Format) ([]byte, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// A file that exists is never taken for a glob, but its name may look like a variable.
	input := mapping("type", "file_input", "path", strings.ReplaceAll(path, "${", "$${"))
	if options := mapping("type", format.Type, "encoding", format.Encoding, "members", format.Members); len(options.Content) > 0 {
		input.Content = append(input.Content, scalar("format"), options)
	}
	job := mapping()
	job.Content = []*yaml.Node{scalar("components"), {Kind: yaml.MappingNode, Content: []*yaml.Node{
		scalar("rows"), input,
		scalar("show"), mapping("type", "file_output", "from", "rows", "path", "-"),
	}}}

	s := &starter{job: job, input: input, given: format, path: path}
	var columns *yaml.Node
	err = file.Sample(path, format, func(format components.Format, content io.Reader) (err error) {
		switch guess := guessers[format.Type]; {
		case guess != nil:
			job.HeadComment = advice
			columns, err = guess(s, content)
		case format.Binary() || format.Traits().ReadSchema != nil:
			columns, err = s.ownColumns(format)
		default:
			err = fmt.Errorf("the format %s does not show its columns", format.Type)
		}
		return err
	})
	if errors.Is(err, file.ErrUnknownExtension) {
		return nil, errors.New("its extension does not tell the format; say which it is, as in --format csv")
	} else if err != nil {
		return nil, err
	}
	input.Content = append(input.Content, scalar("schema"), columns)
	return marshal(job)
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
