// Package rvimport turns the configuration of StreamBase's Rendezvous adapter into a job.
//
// The configuration names StreamBase's streams but not their columns or logic. So a stream that
// is fed becomes an input that writes to a file, and one that is published becomes a source of
// no rows: the job runs, and sends nothing until its owner has filled that in.
package rvimport

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// Job returns a job that is valid with these types, and the parts of the XML that it left out.
func Job(xml io.Reader, types []components.Type) (job []byte, ignored []string, err error) {
	c, err := readConfig(xml)
	if err != nil {
		return nil, nil, err
	}
	root, err := convert(c)
	if err != nil {
		return nil, nil, err
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(root), encoder.Close()); err != nil {
		return nil, nil, err
	}
	_, err = jobfile.Load("imported.yaml", jobfile.Options{Types: types, Text: text.Bytes()})
	if faults := (jobfile.Faults{}); errors.As(err, &faults) {
		err = errors.New("its job would not be valid")
		for _, fault := range faults {
			err = fmt.Errorf("%w\n  %s", err, fault.Message)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	return text.Bytes(), c.unknown(), nil
}

type converter struct {
	endpoint   element
	components *yaml.Node
	names      map[string]int // how often each has been asked for, in lower case
	faults     []error
}

func convert(c *config) (*yaml.Node, error) {
	endpoint, rvErr := c.only("rv-endpoint")
	server, sbErr := c.only("sb-endpoint")
	v := &converter{endpoint: endpoint, components: mapping(), names: map[string]int{}, faults: []error{rvErr, sbErr}}
	for _, stream := range v.streams(c.all("rv-to-sb"), "dest-stream", "src-subject") {
		v.addInput(stream)
	}
	for _, stream := range v.streams(c.all("sb-to-rv"), "src-stream", "dest-subject") {
		v.addOutputs(stream)
	}
	if len(v.components.Content) == 0 {
		v.faults = append(v.faults, errors.New("there is no <rv-to-sb> or <sb-to-rv> element, so a job would have nothing to do"))
	}
	job := mapping(
		entry{"params", mapping(entry{"daemon", text(cmp.Or(endpoint.get("daemon"), "localhost:7500"))})},
		entry{"batch", mapping(entry{"rows", v.count(server, "max_to_buffer", "")}, entry{"wait", v.count(server, "buffer_timer", "ms")})},
		entry{"connections", mapping(entry{"rv", mapping(
			entry{"type", word("rv")},
			entry{"url", word("${daemon}")},
			entry{"service", text(endpoint.get("service"))},
			entry{"network", text(endpoint.get("network"))},
			entry{"batch", v.flag("batch")},
		)})},
		entry{"components", v.components},
	)
	job.HeadComment = "Made from the configuration of a StreamBase Rendezvous adapter. The work of the\n" +
		"StreamBase application goes between the inputs and the outputs: see the comments."
	return job, errors.Join(v.faults...)
}

// stream is a StreamBase stream with the subjects that it is mapped to.
type stream struct {
	name     string
	subjects []string
}

func (v *converter) streams(mappings []element, streamKey, subjectKey string) (streams []*stream) {
	byName := map[string]*stream{}
	for _, e := range mappings {
		name := e.get(streamKey)
		if name == "" {
			v.faults = append(v.faults, fmt.Errorf("an <%s> element lacks its %s", e.XMLName.Local, streamKey))
		}
		if byName[name] == nil {
			byName[name] = &stream{name: name}
			streams = append(streams, byName[name])
		}
		byName[name].subjects = append(byName[name].subjects, e.get(subjectKey))
	}
	return streams
}

func (v *converter) addInput(s *stream) {
	subjects := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	if slices.Contains(s.subjects, "") {
		v.faults = append(v.faults, fmt.Errorf("an <rv-to-sb> element for the stream %q lacks its src-subject", s.name))
		return
	}
	for _, subject := range s.subjects {
		subjects.Content = append(subjects.Content, text(subject))
	}
	name := v.add(s.name, "Add the stream's columns, as in schema: {symbol: string, price: double}.\nUntil then the column payload has each message as JSON.",
		entry{"type", word("rv_input")},
		entry{"connection", word("rv")},
		entry{"subjects", subjects},
		entry{"subject_field", text(v.endpoint.get("subject-field-name"))},
		entry{"convert_numeric_id_to_name", v.flag("convert-numeric-id-to-name")},
		entry{"field_name_and_id", v.flag("field-name-and-id")},
	)
	v.add(name+"_file", "Replace this with the steps that read "+name+".",
		entry{"type", word("file_output")}, entry{"from", label(name)}, entry{"path", word(name + ".jsonl")})
}

func (v *converter) addOutputs(s *stream) {
	subjectField := v.endpoint.get("subject-field-name")
	column := "text"
	if slices.Contains(s.subjects, "") {
		column = cmp.Or(subjectField, "RV_subject")
	}
	name := v.add(s.name, "Replace this with the steps that make the stream. It has no rows, so nothing is published yet.",
		entry{"type", word("generate")}, entry{"rows", word("0")}, entry{"columns", mapping(entry{column, quoted("'example'")})})
	for _, subject := range s.subjects {
		destination := entry{"subject", text(strings.ReplaceAll(subject, "{{", "{{'{{'}}"))}
		if subject == "" {
			destination = entry{"subject_field", text(column)}
		}
		v.add(name+"_to_rv", "", entry{"type", word("rv_output")}, entry{"from", label(name)}, entry{"connection", word("rv")}, destination)
	}
}

var unsafeInName = regexp.MustCompile(`[^\pL\pN_]+`)

// add declares a component, and returns its name, which is unique and also safe as a file's.
func (v *converter) add(wanted, comment string, settings ...entry) string {
	base := fmt.Sprintf("%.60s", unsafeInName.ReplaceAllString(wanted, "_"))
	name, key := base, strings.ToLower(base)
	for v.names[strings.ToLower(name)] > 0 {
		v.names[key]++
		name = fmt.Sprint(base, "_", v.names[key])
	}
	v.names[strings.ToLower(name)]++
	heading := label(name)
	heading.HeadComment = comment
	v.components.Content = append(v.components.Content, heading, mapping(settings...))
	return name
}

// flag returns nil for false, which is every flag's default.
func (v *converter) flag(attribute string) *yaml.Node {
	value := v.endpoint.get(attribute)
	set, err := strconv.ParseBool(cmp.Or(strings.TrimSpace(value), "false"))
	if err != nil {
		v.faults = append(v.faults, fmt.Errorf("%s is %q, and must be true or false", attribute, value))
	}
	if !set {
		return nil
	}
	return word("true")
}

// count returns nil for zero, which turns StreamBase's buffering off. A job's default adds no delay either.
func (v *converter) count(e element, attribute, unit string) *yaml.Node {
	value := e.get(attribute)
	n, err := strconv.ParseUint(cmp.Or(strings.TrimSpace(value), "0"), 10, 31)
	if err != nil {
		v.faults = append(v.faults, fmt.Errorf("%s is %q, and must be a whole number", attribute, value))
	}
	if n == 0 {
		return nil
	}
	return word(fmt.Sprint(n, unit))
}

type entry struct {
	key   string
	value *yaml.Node
}

// mapping leaves out the entries that are nil or empty.
func mapping(entries ...entry) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for _, e := range entries {
		if e.value != nil && (e.value.Value != "" || len(e.value.Content) > 0) {
			node.Content = append(node.Content, label(e.key), e.value)
		}
	}
	return node
}

func word(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// label is quoted only where YAML would take it for something else.
func label(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

func quoted(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value}
}

// text keeps a value from the XML from being taken for a variable.
func text(value string) *yaml.Node { return quoted(strings.ReplaceAll(value, "${", "$${")) }
