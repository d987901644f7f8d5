package http

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Pages says how the page after each one is found.
type Pages struct {
	By     string `yaml:"by" short:"true" enum:"link,none" doc:"link follows the header Link with rel=next. none reads one page, even if there are more."`
	Next   string `yaml:"next" doc:"Where a JSON page has the URL of the next, such as links.next."`
	Cursor string `yaml:"cursor" doc:"Where a JSON page has the cursor of the next, which is sent as param."`
	Param  string `yaml:"param" doc:"The query parameter for the cursor."`
	Page   string `yaml:"page" doc:"The query parameter for a page's number. Reading ends at the first page without rows."`
	Offset string `yaml:"offset" doc:"The query parameter for the number of rows to skip. Reading ends at the first page without rows."`
	Start  *int64 `yaml:"start" min:"0" doc:"The first page number or offset. The defaults are 1 and 0."`

	OnChange string `yaml:"on_change" enum:"fail,ignore" doc:"With page or offset: what a sign that the list has changed between two pages does. The default is fail."`
}

func (g *Pages) plan(p *components.Plan) {
	ways := slices.DeleteFunc([]string{g.By, g.Next, g.Cursor, g.Page, g.Offset}, func(way string) bool { return way == "" })
	switch {
	case p.Given("pages") && len(ways) != 1:
		p.Fault("pages", "pages is link, none, or a mapping with one of next, cursor, page and offset")
	case (g.Cursor == "") != (g.Param == ""):
		p.Fault("pages", "cursor and param go together, as in {cursor: meta.next, param: after}")
	case g.Start != nil && g.Page+g.Offset == "":
		p.Fault("pages.start", "start is for page or offset")
	case g.OnChange != "" && g.Page+g.Offset == "":
		p.Fault("pages.on_change", "on_change is for page or offset")
	case g.Start == nil && g.Page != "":
		g.Start = new(int64(1))
	case g.Start == nil:
		g.Start = new(int64(0))
	}
}

// several reports whether more than one page may be read.
func (g *Pages) several() bool { return g.By == "link" || g.Next+g.Cursor+g.Page+g.Offset != "" }

func (g *Pages) watchesShifts() bool { return g.Page+g.Offset != "" && g.OnChange != "ignore" }

// counted returns the address of the page that follows so many pages and records. It is the first, unless pages are counted.
func (g *Pages) counted(first *url.URL, pages, records int64) *url.URL {
	switch {
	case g.Page != "":
		return withParam(first, g.Page, strconv.FormatInt(*g.Start+pages, 10))
	case g.Offset != "":
		return withParam(first, g.Offset, strconv.FormatInt(*g.Start+records, 10))
	}
	return first
}

const linkParamPattern = `\s*;\s*([^;,=\s]*)(?:\s*=\s*("(?:[^"\\]|\\.)*"|[^;,]*))?`

var (
	linkValue = regexp.MustCompile(`<([^>]*)>((?:` + linkParamPattern + `)*)`)
	linkParam = regexp.MustCompile(linkParamPattern)
)

// nextLink returns the target of the link with the relation next (RFC 8288), or nothing.
func nextLink(header http.Header) string {
	for _, link := range linkValue.FindAllStringSubmatch(strings.Join(header.Values("Link"), ","), -1) {
		for _, param := range linkParam.FindAllStringSubmatch(strings.ToLower(link[2]), -1) {
			if param[1] == "rel" && slices.Contains(strings.Fields(strings.Trim(param[2], `"' `)), "next") {
				return link[1]
			}
		}
	}
	return ""
}

// after returns the address of the page after one that has been read, or nil.
func (in *Input) after(done *page) (*url.URL, error) {
	g, target := &in.Pages, nextLink(done.response.Header)
	switch {
	case g.Page+g.Offset != "" && done.records > 0:
		return g.counted(in.first, done.number, in.records), nil
	case g.Page+g.Offset != "", g.By == "none":
		return nil, nil
	case g.Next+g.Cursor != "" && done.response.StatusCode == http.StatusNoContent:
		return nil, nil
	case g.Next+g.Cursor != "":
		var err error
		target, err = in.valueAt(done, g.Next+g.Cursor)
		if err != nil {
			return nil, err
		}
	case g.By == "" && target != "":
		return nil, errors.New("the server has further pages; set `pages: link` to read them, or `pages: none` for this one alone")
	}
	if target == "" {
		return nil, in.checkIsLast(done)
	} else if g.Cursor != "" {
		return withParam(in.first, g.Param, target), nil
	}
	next, err := done.response.Request.URL.Parse(target)
	if err != nil || next.Scheme != "https" && (next.Scheme != "http" || in.first.Scheme != "http") {
		return nil, errors.New("the link to the next page is no URL, or leads from https to http")
	}
	return next, nil
}

// checkIsLast refuses to end with a first page that tells of more in a way that pages does not name.
func (in *Input) checkIsLast(done *page) error {
	if done.number > 1 {
		return nil
	} else if done.response.StatusCode == http.StatusPartialContent && !in.Pages.several() {
		return errors.New("the server answered 206 Partial Content; set `pages` to read the rest, or `pages: none` for this part alone")
	} else if place := in.announced(done); place != "" {
		return fmt.Errorf("the server tells of further pages in %s; set `pages` to follow that, or `pages: none` for this one alone", place)
	}
	return nil
}

// valueAt returns the text or number at a path in a JSON page. Null, false and a missing key give nothing.
func (in *Input) valueAt(done *page, path string) (string, error) {
	var value json.RawMessage
	if done.size > schema.MaxRecordBytes || json.NewDecoder(io.NewSectionReader(done.file, 0, done.size)).Decode(&value) != nil {
		return "", errors.New("next and cursor need a page of JSON, of at most 64 MiB")
	}
	for rest := strings.TrimPrefix(path, "$."); rest != ""; {
		var object map[string]json.RawMessage
		if err := json.Unmarshal(value, &object); err != nil {
			return "", fmt.Errorf("the page has no object on the way to %s", path)
		}
		key, tail, _ := strings.Cut(rest, ".")
		if object[rest] != nil { // such as @odata.nextLink
			key, tail = rest, ""
		}
		value, rest = object[key], tail
		if value == nil && done.number == 1 && object != nil {
			// Many servers leave the key out of the last page, so only a near miss is surely a mistake.
			unknown := schema.Unknown("key", key, slices.Sorted(maps.Keys(object)))
			if strings.HasSuffix(unknown.Error(), "?") {
				return "", fmt.Errorf("the page has nothing at %s: %w", path, unknown)
			}
			in.run.Log.Warn("the first page is taken for the last, since it has nothing at "+path, "found", unknown)
		}
		if value == nil {
			return "", nil
		}
	}
	var text string
	var number json.Number
	switch {
	case json.Unmarshal(value, &text) == nil || string(value) == "false":
		return text, nil
	case json.Unmarshal(value, &number) == nil:
		return number.String(), nil
	}
	return "", fmt.Errorf("%s is neither text nor a number", path)
}
