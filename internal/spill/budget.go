package spill

import (
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Budget is the memory that all the steps of one job may hold together.
type Budget struct {
	limit func() int64

	mu sync.Mutex // guards shares, and the fields of each
	// shares has one for each step, whether or not it holds anything yet.
	shares []*Share
}

// NewBudget returns a budget of so many bytes. Zero stands for the default, which suits the process's container.
func NewBudget(bytes int64) *Budget {
	if bytes > 0 {
		return &Budget{limit: func() int64 { return bytes }}
	}
	return &Budget{limit: sync.OnceValue(func() int64 {
		container, err := memlimit.FromCgroup()
		if err != nil { // there is no container, or it has no limit
			return DefaultBytes
		}
		return defaultWithin(container)
	})}
}

// DefaultBytes is the budget of a job that sets none, outside a small container.
const DefaultBytes = 1 << 30

// defaultWithin leaves room for the batches in flight, for garbage, and for the page cache, which a container counts too.
func defaultWithin(container uint64) int64 {
	const inFlight, least = 128 << 20, 16 << 20
	return int64(min(max((max(container, inFlight)-inFlight)/2, least), DefaultBytes))
}

// Share returns the part of the budget of one more step.
func (b *Budget) Share() *Share {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &Share{budget: b}
	b.shares = append(b.shares, s)
	return s
}

// Share is what one step holds of a [Budget]. The step reports its size whenever that changes, with Hold if
// it can spill and with Pin if it cannot, and reports zero when it has let go. It is safe for concurrent use.
type Share struct {
	budget *Budget
	held   int64
	pinned bool
}

// Limit returns the budget of the whole job.
func (s *Share) Limit() int64 { return s.budget.limit() }

// Room returns the most that the step may hold, given what the others hold now. Half of the budget
// is set aside in equal parts, so that the steps which fill up first do not starve the later ones.
func (s *Share) Room() int64 {
	room := s.Limit()
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	reserved := room / int64(2*len(s.budget.shares))
	for _, other := range s.budget.shares {
		if other != s {
			room -= max(other.held, reserved)
		}
	}
	return max(room, reserved)
}

// Hold notes the step's size, and reports whether that is within its Room. If it is not, the step should spill.
func (s *Share) Hold(bytes int64) bool {
	s.budget.mu.Lock()
	s.held, s.pinned = bytes, false
	s.budget.mu.Unlock()
	return bytes == 0 || bytes <= s.Room()
}

// Pin notes the size of a step that cannot spill, and reports whether all such steps together are within
// the budget. The steps that can spill do not count, since they make way when they next grow.
func (s *Share) Pin(bytes int64) bool {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.held, s.pinned = bytes, true
	var total int64
	for _, share := range s.budget.shares {
		if share.pinned {
			total += share.held
		}
	}
	return total <= s.Limit()
}
