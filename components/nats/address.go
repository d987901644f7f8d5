package nats

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
)

// address has the templates that say where a row's message goes.
type address struct {
	connection *Connection
	subject    *components.Template
	headers    components.Map[components.Template]
}

var headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")

// plan reports whether the subject has compiled.
func (a address) plan(p *components.Plan) bool {
	for i := range a.headers {
		header := &a.headers[i]
		if !headerName.MatchString(header.Key) {
			p.Fault("headers."+header.Key, "%q cannot be the name of a header; use letters, digits and dashes", header.Key)
		}
		header.Value.Compile(p)
	}
	return a.planSubject(p, "subject", a.subject)
}

func (a address) planSubject(p *components.Plan, key string, subject *components.Template) bool {
	if !subject.Compile(p) {
		return false
	}
	if err := a.connection.checkSubject(subject.Pattern(func(bool) string { return "x" }), false); err != nil {
		p.Fault(key, "%w", err)
	}
	return true
}

// texts holds a text for each row in one string, so that taking one allocates nothing.
type texts struct {
	data    string
	offsets []int32 // nil if every row has all of data
}

func (t texts) varies() bool { return t.offsets != nil }

func (t *texts) at(row int32) string {
	if t.offsets == nil {
		return t.data
	}
	return t.data[t.offsets[row]:t.offsets[row+1]]
}

// addressed is an address filled in for the rows of a batch. It is for one goroutine at a time.
type addressed struct {
	address
	record   arrow.Record
	reject   func(row int, reason error)
	subjects texts
	values   []texts // of the headers

	msg   nats.Msg
	slots []string // what msg.Header points at
}

// fill starts on a batch, and keeps the buffers of the last.
func (a *addressed) fill(to address, record arrow.Record, reject func(row int, reason error)) {
	a.address, a.record, a.reject, a.values = to, record, reject, a.values[:0]
	clear(a.msg.Header)
	a.subjects = a.fillSubjects(a.subject, required)
	for i := range a.headers {
		a.values = append(a.values, a.fillTemplate(&a.headers[i].Value, checkHeaderValue, optional))
	}
}

// need says whether a null rejects its row, or leaves the text empty.
type need int

const (
	required need = iota
	optional
)

func (a *addressed) fillTemplate(template *components.Template, check func([]byte, bool) error, need need) texts {
	if template.Fixed() {
		return texts{data: template.Pattern(nil)}
	}
	filled, failed := template.Fill(a.record, nil, check)
	for _, failure := range failed {
		if need == required || !errors.As(failure.Err, new(components.NullValueError)) {
			a.reject(failure.Row, failure.Err)
		}
	}
	return texts{string(filled.Data), filled.Offsets}
}

func checkHeaderValue(value []byte, _ bool) error {
	if bytes.ContainsAny(value, "\r\n") {
		return errors.New("a header cannot hold a line break")
	}
	return nil
}

func (a *addressed) fillSubjects(template *components.Template, need need) texts {
	subjects := a.fillTemplate(template, checkToken, need)
	if !subjects.varies() {
		return subjects
	}
	// Subjects that start so command the server, and are for the job to write, never for a row.
	reserved := template.Text[0] != '$'
	for row := range int32(a.record.NumRows()) {
		subject := subjects.at(row)
		if subject == "" && need == optional {
			continue
		}
		if err := a.connection.checkSubject(subject, false); err != nil {
			a.reject(int(row), err)
		} else if reserved && subject[0] == '$' {
			a.reject(int(row), fmt.Errorf("subject %q starts with $, which is reserved for the server", subject))
		}
	}
	return subjects
}

// A header block has a first line, "name: value" lines, and an empty line.
const (
	headerBlockSize = len("NATS/1.0\r\n\r\n")
	headerLineSize  = len(": \r\n")
)

func (a *addressed) headerSize(row int32) (size int) {
	for i := range a.values {
		if value := a.values[i].at(row); value != "" {
			size += len(a.headers[i].Key) + headerLineSize + len(value)
		}
	}
	return size
}

// message returns a row's message, which is valid until the next call. The id may be empty.
func (a *addressed) message(row int32, reply, id string, body []byte) *nats.Msg {
	a.msg.Subject, a.msg.Reply, a.msg.Data = a.subjects.at(row), reply, body
	if len(a.values) == 0 && id == "" {
		return &a.msg
	}
	if a.msg.Header == nil {
		a.msg.Header = nats.Header{}
	}
	a.slots = slices.Grow(a.slots[:0], len(a.values)+1)[:len(a.values)+1]
	for i := range a.values {
		a.setHeader(i, a.headers[i].Key, a.values[i].at(row))
	}
	if id != "" {
		a.setHeader(len(a.values), nats.MsgIdHdr, id)
	}
	return &a.msg
}

func (a *addressed) setHeader(slot int, name, value string) {
	a.slots[slot] = value
	if value == "" {
		delete(a.msg.Header, name)
	} else {
		a.msg.Header[name] = a.slots[slot : slot+1]
	}
}

// denials sorts out what permissions have refused. A refusal that no row can be blamed for is an error.
func (a *addressed) denials(refusals []error) (bySubject map[string]error, err error) {
	bySubject = map[string]error{}
	for _, refusal := range refusals {
		_, rest, _ := strings.Cut(refusal.Error(), "for Publish to ")
		var subject string
		if _, err := fmt.Sscanf(rest, "%q", &subject); err != nil || !a.subjects.varies() {
			return nil, refusal
		}
		bySubject[subject] = refusal
	}
	return bySubject, nil
}
