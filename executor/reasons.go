package executor

import (
	"slices"
	"sync"

	"github.com/jobrun/jobrun/executor/rejectfile"
)

// maxReasons bounds the kinds of reason that are counted for one component. The last takes all further ones.
const maxReasons = 20

// RejectReason counts the rejects whose reasons differ only in their numbers and quoted values.
type RejectReason struct {
	Count int64 `json:"count"`
	// Example is the first of them, with its origin.
	Example string `json:"example"`

	kind string
}

// reasons counts one component's rejects.
type reasons struct {
	mu    sync.Mutex
	kinds []RejectReason
	kind  []byte // scratch
}

// count returns the number of the reason's kind.
func (r *reasons) count(place, reason string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kind = appendKind(r.kind[:0], reason)
	at := slices.IndexFunc(r.kinds, func(known RejectReason) bool { return known.kind == string(r.kind) })
	switch {
	case at >= 0:
		r.kinds[at].Count++
		return at
	case len(r.kinds) < maxReasons-1:
		r.kinds = append(r.kinds, RejectReason{1, place + ": " + reason, string(r.kind)})
	case len(r.kinds) < maxReasons:
		r.kinds = append(r.kinds, RejectReason{1, "other reasons, such as " + place + ": " + reason, string(r.kind)})
	default:
		r.kinds[maxReasons-1].Count++
	}
	return len(r.kinds) - 1
}

// appendKind leaves out what is quoted, and the numbers that are no part of a name.
func appendKind(dst []byte, reason string) []byte {
	quoted, inName := false, false
	for i := 0; i < len(reason); i++ {
		switch c := reason[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (inName || c < '0' || c > '9'):
			dst = append(dst, c)
			inName = c == '_' || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z'
		}
	}
	return dst
}

func (r *reasons) list() []RejectReason {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.kinds)
}

// addReasons returns the counts of two runs together.
func addReasons(a, b []RejectReason) []RejectReason {
	sum := slices.Clone(a)
	for _, reason := range b {
		at := slices.IndexFunc(sum, func(known RejectReason) bool { return known.kind == reason.kind })
		if at < 0 && len(sum) < maxReasons {
			sum = append(sum, reason)
		} else {
			sum[(at+maxReasons)%maxReasons].Count += reason.Count
		}
	}
	return sum
}

// RejectTally counts stored rejects by their component and the kind of their reason.
type RejectTally map[string]*reasons

// Add counts one, and returns the place of its kind among the component's reasons.
func (t RejectTally) Add(reject *rejectfile.Reject) int {
	if t[reject.Component] == nil {
		t[reject.Component] = new(reasons)
	}
	return t[reject.Component].count(reject.Origin, reject.Reason)
}

// Reasons returns the counts by component.
func (t RejectTally) Reasons() map[string][]RejectReason {
	all := map[string][]RejectReason{}
	for component, counted := range t {
		all[component] = counted.list()
	}
	return all
}
