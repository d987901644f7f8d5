package http

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"regexp"
	"slices"
	"sync"
)

// These bound the pages whose wrapper is looked at: for an error in place of rows, and for a sign of further pages.
const (
	maxErrorBytes     = 64 << 10
	maxAnnouncerBytes = 8 << 20
)

var (
	// pagingKey matches the members that a page without rows may have and still be no error.
	pagingKey = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)total|count$|pag(e|in)|limit$|offset|size|next|prev|cursor|more|links|^(meta|kind|etag)$`)
	})
	// announcingKey matches the members by which servers commonly tell of a further page.
	announcingKey = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(
			`(?i)^(@odata\.)?(next_?(page|records)?_?(link|ur[li]|cursor|token|offset)?|has_?(more|next_?(page)?))$`)
	})
	emptyValue = regexp.MustCompile(`^(null|false|0|-1|""|"0"|\{\s*\}|\[\s*\])$`)
)

// wrapper is the JSON object around a page's rows.
type wrapper map[string]json.RawMessage

// wrapper returns nil unless the page is one JSON object, of at most limit bytes.
func (p *page) wrapper(limit int64) wrapper {
	if p.size > limit {
		return nil
	}
	text, err := io.ReadAll(io.NewSectionReader(p.file, 0, p.size))
	var object wrapper
	if err != nil || json.Unmarshal(text, &object) != nil {
		return nil
	}
	return object
}

// isEmpty reports whether a page has null or nothing in place of its rows. If it says more than that, it is an error
// that was sent as a success. As a mere reject, that would end the pages early or leave one out.
func (in *Input) isEmpty(p *page) (bool, error) {
	if in.Format.Envelope == "" || !in.Pages.several() {
		return false, nil
	}
	object := p.wrapper(maxErrorBytes)
	if rows := object[in.Format.Envelope]; object == nil || rows != nil && string(rows) != "null" {
		return false, nil
	}
	for key, value := range object {
		if !pagingKey().MatchString(key) && string(value) != "null" {
			return false, fmt.Errorf("it has no rows under %q, but says: %s", in.Format.Envelope, p.start())
		}
	}
	return true, nil
}

// checkIsPage refuses one of several pages that gave only rejects because it is something else, such as a proxy's notice.
func (in *Input) checkIsPage(p *page) error {
	if p.good || p.records == 0 || !in.Pages.several() {
		return nil
	}
	kind, _, _ := mime.ParseMediaType(p.response.Header.Get("Content-Type"))
	if kind == "text/html" || kind == "application/json" && in.Format.Envelope == "" && p.wrapper(maxErrorBytes) != nil {
		return fmt.Errorf("it has no rows, but says: %s", p.start())
	}
	return nil
}

func (p *page) start() string {
	return excerpt(io.NewSectionReader(p.file, 0, p.size), p.response.Request)
}

// announcer returns the path of a member beside the rows that tells of a further page, or nothing.
func (w wrapper) announcer(rows string, depth int) string {
	for _, key := range slices.Sorted(maps.Keys(w)) {
		value := w[key]
		if key == rows || emptyValue.Match(value) {
			continue
		} else if announcingKey().MatchString(key) {
			return key
		}
		var inner wrapper
		if depth == 0 || !bytes.HasPrefix(value, []byte("{")) || json.Unmarshal(value, &inner) != nil {
			continue
		}
		if path := inner.announcer("", depth-1); path != "" {
			return key + "." + path
		}
	}
	return ""
}

// announced returns where a page that is taken for the last tells of a further one, or nothing.
func (in *Input) announced(p *page) string {
	if nextLink(p.response.Header) != "" {
		return "the header Link"
	} else if in.Format.Envelope == "" {
		return ""
	}
	return p.wrapper(maxAnnouncerBytes).announcer(in.Format.Envelope, 2)
}
