package eftl

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// maxName is FTL's limit in bytes on a field's name, and on a string in a matcher.
const maxName = 256

// matcher selects messages by content. All its conditions must hold; they are sorted by field.
type matcher []condition

type condition struct {
	field string
	// want is a string or an int64 that the field must equal, or a bool that says whether it is present.
	want any
}

// parseMatcher reads a content matcher. Blank text matches every message.
func parseMatcher(text string) (matcher, error) {
	var m matcher
	if strings.TrimSpace(text) == "" {
		return m, nil
	}
	if err := stdjson.Unmarshal([]byte(text), new(stdjson.RawMessage)); err != nil || strings.TrimSpace(text)[0] != '{' {
		return nil, errors.New(`a matcher must be a JSON object, such as {"type":"order"}`)
	}
	err := json.Members([]byte(text), func(name, value []byte) error { return m.add(string(unescape(name)), value) })
	return m, err
}

// unescape returns a key of json.Members as it is meant.
func unescape(name []byte) []byte {
	if bytes.IndexByte(name, '\\') < 0 {
		return name
	}
	return unquote(fmt.Appendf(nil, `"%s"`, name))
}

func (m *matcher) add(field string, value []byte) error {
	var want any
	if number, err := strconv.ParseInt(string(value), 10, 64); err == nil {
		want = number
	} else if value[0] == 't' || value[0] == 'f' {
		want = value[0] == 't'
	} else if value[0] == '"' {
		want = string(unquote(value))
	} else {
		return fmt.Errorf("the matcher's field %q must be a string, a whole number, true (present) or false (absent); test anything else in a filter", field)
	}
	at, repeated := m.find(field)
	if text, _ := want.(string); len(field) > maxName || len(text) > maxName {
		return fmt.Errorf("a matcher's names and strings may have at most %d bytes, and field %s has more", maxName, schema.Quote([]byte(field)))
	} else if repeated {
		return fmt.Errorf("the matcher names field %q twice", field)
	}
	*m = slices.Insert(*m, at, condition{field, want})
	return nil
}

func (m matcher) find(field string) (int, bool) {
	return slices.BinarySearchFunc(m, field, func(c condition, field string) int { return strings.Compare(c.field, field) })
}

func (m matcher) matches(body []byte) bool {
	missing := 0
	for _, c := range m {
		if c.want != false {
			missing++
		}
	}
	return len(m) == 0 || json.Members(body, func(name, value []byte) error {
		for _, c := range m {
			if c.field == string(unescape(name)) {
				if !c.accepts(value) {
					return errMismatch
				}
				missing--
			}
		}
		return nil
	}) == nil && missing == 0
}

var errMismatch = errors.New("no match")

func (c condition) accepts(value []byte) bool {
	switch want := c.want.(type) {
	case string:
		return value[0] == '"' && string(unquote(value)) == want
	case int64:
		number, err := schema.ParseLong(value)
		return err == nil && number == want
	}
	return c.want == true
}

// CheckMatcher returns an error unless a server can accept the text as a content matcher.
func CheckMatcher(text string) error {
	_, err := parseMatcher(text)
	return err
}

// MatcherFields returns the fields that a valid matcher tests, and whether each must be present.
func MatcherFields(text string) map[string]bool {
	m, _ := parseMatcher(text)
	fields := map[string]bool{}
	for _, c := range m {
		fields[c.field] = c.want != false
	}
	return fields
}

// Check returns an error unless the matcher is valid and the durable's settings agree.
func (s *Subscription) Check() error {
	m, err := parseMatcher(s.Matcher)
	switch {
	case err != nil:
		return err
	case s.Type != "" && s.Type != Shared && s.Type != LastValue:
		return fmt.Errorf("a durable's type is %s, %s or empty, not %q", Shared, LastValue, s.Type)
	case s.Type != "" && s.Durable == "":
		return errors.New("a durable type needs the name of a durable")
	case (s.Type == LastValue) != (s.Key != ""):
		return errors.New("a last-value durable needs a durable key, and no other kind takes one")
	case s.Key == "":
		return nil
	}
	if at, found := m.find(s.Key); found {
		if _, isText := m[at].want.(string); isText {
			return nil
		}
	}
	return fmt.Errorf(`the matcher of a last-value durable must give its key one string value, as in {%q:"ABC"}`, s.Key)
}
