package http

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

func TestTheNextLinkIsFoundByItsRelationAlone(t *testing.T) {
	for header, want := range map[string]string{
		`<a>; title="x; rel=next; y"; rel=prev, <b>; REL="last Next"`: "b",
		`<a>; title="say \"x\", y"; rel=next`:                         "a",
		`<a>; rel="next-archive"`:                                     "",
	} {
		if got := nextLink(http.Header{"Link": {header}}); got != want {
			t.Errorf("%s leads to %q", header, got)
		}
	}
}

func TestTheDefaultPortIsTheSameServer(t *testing.T) {
	c := &Connection{base: *must.Get(url.Parse("https://shop.example"))}
	for address, want := range map[string]bool{"https://Shop.example:443": true, "https://shop.example:8443": false, "http://shop.example:443": false} {
		if c.isOwn(must.Get(url.Parse(address))) != want {
			t.Errorf("%s is own: %v", address, !want)
		}
	}
}
