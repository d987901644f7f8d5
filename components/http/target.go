package http

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"golang.org/x/net/http/httpguts"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// target says where each row of an output or a request goes.
type target struct {
	connection  *Connection
	method      string
	path        *components.Template
	headers     components.Map[components.Template]
	contentType string
}

func contentType(format *components.Format) string {
	return cmp.Or(map[string]string{
		"": "application/json", "json": "application/json", "csv": "text/csv", "xml": "application/xml", "text": "text/plain",
		"protobuf": "application/x-protobuf", "arrow": "application/vnd.apache.arrow.stream",
	}[format.Type], "application/octet-stream")
}

func (t *target) plan(p *components.Plan) {
	checkHeaderNames(p, t.headers)
	for i := range t.headers {
		t.headers[i].Value.Compile(p)
	}
	if !t.path.Compile(p) {
		return
	}
	t.path.Escape(func(value []byte, tokens bool) string {
		if tokens {
			return strings.ReplaceAll(escape(string(value)), "%2F", "/")
		}
		return escape(string(value))
	})
	pattern := t.path.Pattern(func(bool) string { return "x" })
	if _, err := t.connection.resolve(pattern); err != nil || strings.Contains(pattern, "://") {
		p.Fault("path", "path is what follows the connection's url, with %% written as %%25, and # as %%23")
	}
}

var (
	errDots        = errors.New("a value that is empty, . or .. would change the path")
	errHeaderValue = errors.New("a header cannot hold a line break or another control character")
)

func checkSegments(value []byte, _ bool) error {
	if slices.ContainsFunc(strings.Split(string(value), "/"), func(s string) bool { return s == "." || s == ".." }) || len(value) == 0 {
		return errDots
	}
	return nil
}

func checkHeaderValue(value []byte, _ bool) error {
	if !httpguts.ValidHeaderFieldValue(string(value)) {
		return errHeaderValue
	}
	return nil
}

// addresses are the paths and headers of a batch's rows.
type addresses struct {
	*target
	paths  schema.Texts
	values []schema.Texts
}

// fill also returns the rows that have no address. A header whose value is null is left out.
func (t *target) fill(record arrow.Record) (*addresses, []schema.RowError) {
	a := &addresses{target: t, values: make([]schema.Texts, len(t.headers))}
	var failed []schema.RowError
	a.paths, failed = t.path.Fill(record, nil, checkSegments)
	for i := range t.headers {
		var bad []schema.RowError
		a.values[i], bad = t.headers[i].Value.Fill(record, nil, checkHeaderValue)
		failed = append(failed, slices.DeleteFunc(bad, func(f schema.RowError) bool { return errors.As(f.Err, new(components.NullValueError)) })...)
	}
	return a, failed
}

func (a *addresses) same(one, other int32) bool {
	differs := func(texts schema.Texts) bool { return string(texts.At(int(one))) != string(texts.At(int(other))) }
	return !differs(a.paths) && !slices.ContainsFunc(a.values, differs)
}

func (a *addresses) call(row int32, body []byte) call {
	c := call{method: a.method, header: http.Header{}, body: body}
	c.address, _ = a.connection.resolve(string(a.paths.At(int(row)))) // plan has checked the text, and the values are escaped
	if a.method == http.MethodGet || a.method == http.MethodDelete {
		c.body = nil
	} else {
		c.header.Set("Content-Type", a.contentType)
	}
	for i, header := range a.headers {
		if value := a.values[i].At(int(row)); len(value) > 0 {
			c.header.Set(header.Key, string(value))
		}
	}
	return c
}

// refusesRow reports whether an answer is about the rows that were sent, so that others may still be taken.
func (t *target) refusesRow(err error) bool {
	status, ok := errors.AsType[*statusError](err)
	if !ok {
		return false
	}
	switch status.code {
	case http.StatusBadRequest, http.StatusConflict, http.StatusPreconditionFailed, http.StatusRequestEntityTooLarge,
		http.StatusUnprocessableEntity:
		return true
	case http.StatusNotFound, http.StatusGone, http.StatusRequestURITooLong:
		return !t.path.Fixed()
	}
	return false
}
