package rv

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// Subject is a subject as on the wire: the number of elements, and then each with its size and a closing zero.
type Subject []byte

// The vendor's limits. A subject that is sent may have maxSent bytes less one for each element.
const maxSubject, maxElement, maxElements, maxSent = 255, 127, 100, 196

// subjectOf encodes text that is known to be well formed.
func subjectOf(text string) Subject { return appendSubject(nil, []byte(text)) }

func appendSubject(dst, text []byte) []byte {
	dst = append(dst, byte(bytes.Count(text, []byte{'.'})+1))
	for element := range bytes.SplitSeq(text, []byte{'.'}) {
		dst = append(append(append(dst, byte(len(element)+2)), element...), 0)
	}
	return dst
}

// valid reports whether the sizes add up. The other methods rely on it.
func (s Subject) valid() bool {
	if len(s) == 0 || s[0] == 0 {
		return false
	}
	at := 1
	for range s[0] {
		if at >= len(s) || s[at] < 2 {
			return false
		}
		at += int(s[at])
	}
	return at == len(s)
}

// AppendText adds the elements joined by dots, in the sender's character set.
func (s Subject) AppendText(dst []byte) []byte {
	for at := 1; at < len(s); at += int(s[at]) {
		if at > 1 {
			dst = append(dst, '.')
		}
		dst = append(dst, s[at+1:at+int(s[at])-1]...)
	}
	return dst
}

func (s Subject) String() string { return string(s.AppendText(nil)) }

func (s Subject) startsWith(element string) bool { return string(s[2:s[1]]) == element }

// Wild reports whether the subject has a wildcard.
func (s Subject) Wild() bool {
	for at := 1; at < len(s); at += int(s[at]) {
		if s[at] == 3 && (s[at+1] == '*' || s[at+1] == '>') {
			return true
		}
	}
	return false
}

// Matches reports whether a listen on s takes the other subject.
func (s Subject) Matches(other Subject) bool {
	mine, theirs := s[1:], other[1:]
	for len(mine) > 0 && len(theirs) > 0 {
		switch element := mine[1 : mine[0]-1]; {
		case string(element) == ">":
			return true
		case string(element) != "*" && !bytes.Equal(element, theirs[1:theirs[0]-1]):
			return false
		}
		mine, theirs = mine[mine[0]:], theirs[theirs[0]:]
	}
	return len(mine) == 0 && len(theirs) == 0
}

// checkSubject applies the rules for any subject.
func checkSubject(text []byte) (elements int, err error) {
	if len(text) > maxSubject {
		return 0, fmt.Errorf("it has more than %d bytes", maxSubject)
	}
	for more := true; more; elements++ {
		var element []byte
		element, text, more = bytes.Cut(text, []byte{'.'})
		switch {
		case len(element) == 0:
			return 0, errors.New("it has an empty element")
		case len(element) > maxElement || elements == maxElements:
			return 0, fmt.Errorf("the limits are %d elements of %d bytes", maxElements, maxElement)
		case slices.Contains(element, 0):
			return 0, errors.New("it holds a zero byte")
		case len(element) > 1 && (slices.Contains(element, '*') || slices.Contains(element, '>')):
			return 0, errors.New("a wildcard must be a whole element")
		case element[0] == '>' && more:
			return 0, errors.New("> must be the last element")
		}
	}
	return elements, nil
}

// checkDestination applies the rules for a subject that is published to.
func checkDestination(text []byte) error {
	switch elements, err := checkSubject(text); {
	case err != nil:
		return err
	case slices.Contains(text, '*') || slices.Contains(text, '>'):
		return errors.New("wildcards are only for listening")
	case len(text)+elements > maxSent:
		return fmt.Errorf("its bytes and elements together are more than %d", maxSent)
	case text[0] == '_' && !bytes.HasPrefix(text, []byte("_INBOX.")) && !bytes.HasPrefix(text, []byte("_LOCAL.")):
		return errors.New("subjects that start with _ are reserved, except those under _INBOX and _LOCAL")
	}
	return nil
}

// destination checks a subject to publish to, and returns it in the connection's character set.
func (c *converter) destination(text []byte) ([]byte, error) {
	encoded, err := c.encode(text)
	if err == nil {
		err = checkDestination(encoded)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot publish to the subject %.300q: %w", text, err)
	}
	return encoded, nil
}

// CheckDestination returns why nothing can be published to a subject, or nil.
func (c Charset) CheckDestination(text string) error {
	_, err := (&converter{Charset: c}).destination([]byte(text))
	return err
}

// ListenSubject checks and encodes a subject to listen to.
func (c Charset) ListenSubject(text string) (Subject, error) {
	encoded, err := (&converter{Charset: c}).encode([]byte(text))
	if err == nil {
		_, err = checkSubject(encoded)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen to the subject %.300q: %w", text, err)
	}
	subject := Subject(appendSubject(nil, encoded))
	if subject.startsWith("_RV") || subject.startsWith("_INBOX") {
		return nil, fmt.Errorf("cannot listen to the subject %q: advisories come out of the port status, and an inbox belongs to one connection", text)
	}
	return subject, nil
}

// listens is a set of subjects in which each counts as often as it was added.
type listens struct {
	counts map[string]int
	wild   []Subject
}

func (l *listens) add(s Subject) {
	if l.counts == nil {
		l.counts = map[string]int{}
	}
	l.counts[string(s)]++
	if s.Wild() {
		l.wild = append(l.wild, slices.Clone(s))
	}
}

func (l *listens) remove(s Subject) {
	if l.counts[string(s)] > 0 {
		l.counts[string(s)]--
	}
	if i := slices.IndexFunc(l.wild, func(w Subject) bool { return bytes.Equal(w, s) }); i >= 0 {
		l.wild = slices.Delete(l.wild, i, i+1)
	}
}

// take reports whether any of the listens matches. A leading wildcard does not reach into inboxes.
func (l *listens) take(s Subject) bool {
	for _, w := range l.wild {
		if w.Matches(s) && (!s.startsWith("_INBOX") || w.startsWith("_INBOX")) {
			return true
		}
	}
	return l.counts[string(s)] > 0
}
