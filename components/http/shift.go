package http

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// shifts looks for signs that a list has changed between two pages that are found by counting.
// A removal before the reader's place hides a row from it, and an insertion shows one twice.
type shifts struct {
	// total is what the server last gave as the length of the list, or zero.
	total int64
	// pageOf has the page of each recent record, by the hash of its text.
	pageOf map[uint64]int64
	// alike says that one page had two equal records, so that a repeat proves nothing.
	alike    bool
	repeated bool
}

// mostRemembered bounds the records in which repeats are looked for.
const mostRemembered = 200_000

var totalKey = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(total_?(count|items|results|records|entries|elements|rows|size)?|@odata\.count)$`)
})

const shiftAdvice = "; run the job again, ask for an order in which rows keep their place, " +
	"or accept this with `on_change: ignore` under pages"

func (s *shifts) note(hash uint64, page int64) {
	if s.pageOf == nil || len(s.pageOf) == mostRemembered {
		s.pageOf = map[uint64]int64{}
	}
	earlier := s.pageOf[hash]
	s.alike, s.repeated = s.alike || earlier == page, s.repeated || earlier != 0
	s.pageOf[hash] = page
}

// check is called after each page's records have been noted.
func (s *shifts) check(p *page, envelope string) error {
	if s.repeated && !s.alike {
		return errors.New("it repeats a record of an earlier page, so the list has changed while it was read" + shiftAdvice)
	}
	total := p.total(envelope)
	if total <= p.records { // it counts only this page, or the list has only one
		return nil
	}
	if total < s.total {
		return fmt.Errorf("the list has shrunk from %d to %d records while it was read, so some may have been passed over%s",
			s.total, total, shiftAdvice)
	}
	s.total = total
	return nil
}

// total returns the length of the whole list as the server gives it, or zero.
func (p *page) total(envelope string) int64 {
	for _, name := range []string{"X-Total-Count", "X-Total", "X-WP-Total"} {
		if total, err := strconv.ParseInt(p.response.Header.Get(name), 10, 64); err == nil {
			return total
		}
	}
	if envelope == "" {
		return 0
	}
	return p.wrapper(maxAnnouncerBytes).total(envelope, 2)
}

func (w wrapper) total(rows string, depth int) int64 {
	for _, key := range slices.Sorted(maps.Keys(w)) {
		total, err := strconv.ParseInt(strings.Trim(string(w[key]), `"`), 10, 64)
		if err == nil && totalKey().MatchString(key) {
			return total
		}
		var inner wrapper
		if key == rows || depth == 0 || !pagingKey().MatchString(key) || json.Unmarshal(w[key], &inner) != nil {
			continue
		}
		if total := inner.total("", depth-1); total > 0 {
			return total
		}
	}
	return 0
}
