package request

import (
	"sync"
	"sync/atomic"

	"github.com/jobrun/jobrun/internal/wake"
)

// lastID is shared by all transforms, since they may share connections, on which a late reply can still arrive.
var lastID atomic.Uint64

// Replies gathers the replies to one batch's requests. It is safe for concurrent use.
type Replies struct {
	firstID uint64
	// slots has an item for each of the transform's requests that is waiting.
	slots   chan struct{}
	arrived wake.Signal

	mu    sync.Mutex
	list  []reply // one for each request
	fault error
}

type reply struct {
	waiting bool
	body    []byte
	refusal error
}

func newReplies(count int, slots chan struct{}) *Replies {
	first := lastID.Add(uint64(count)) - uint64(count) + 1
	return &Replies{firstID: first, slots: slots, arrived: wake.New(), list: make([]reply, count)}
}

// Add gives a request its reply, which it keeps, or the reason to reject its row. It never waits.
// It ignores a second reply, one that comes too late, and one to a request of another batch.
func (r *Replies) Add(id uint64, body []byte, refusal error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waits(id) {
		r.list[id-r.firstID] = reply{body: body, refusal: refusal}
		<-r.slots
		r.arrived.Send()
	}
}

// Fail ends the attempt for the sake of one of its requests, as an error from [Send] would.
func (r *Replies) Fail(id uint64, fault error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waits(id) {
		r.fault = fault
		r.arrived.Send()
	}
}

func (r *Replies) waits(id uint64) bool {
	return id-r.firstID < uint64(len(r.list)) && r.list[id-r.firstID].waiting
}

// expect takes over a slot for each of the requests.
func (r *Replies) expect(requests []Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, request := range requests {
		r.list[request.ID-r.firstID].waiting = true
	}
}

// firstWaiting returns the index of the first request from start up to end that has no reply yet, or else end.
func (r *Replies) firstWaiting(start, end int) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for start < end && !r.list[start].waiting {
		start++
	}
	return start, r.fault
}
