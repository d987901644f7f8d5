package supervisor

import (
	"maps"
	"slices"
	"time"
)

// Roster lists the copies of a job and what they own.
type Roster struct {
	// Owners has the member that owns each partition, or "" for none.
	Owners  []string          `json:"owners"`
	Members map[string]Member `json:"members"`
}

// Member is one process.
type Member struct {
	// Folder identifies its state folder, which only one process can hold at a time.
	Folder string `json:"folder"`
	// Beat changes each time it writes. Once it has stood still for Lease, any other member may remove it.
	Beat  uint64        `json:"beat"`
	Lease time.Duration `json:"lease"`
	// Done has the partitions that it has read to their end. Neither these nor, once it is Leaving, any others go to it.
	Done    []int `json:"done,omitempty"`
	Leaving bool  `json:"leaving,omitempty"`
}

// NewRoster returns the roster of a job that has never run.
func NewRoster(partitions int) *Roster {
	return &Roster{Owners: make([]string, partitions), Members: map[string]Member{}}
}

// Remove takes a member out, and gives its partitions to heir, which may be "".
func (r *Roster) Remove(id, heir string) {
	delete(r.Members, id)
	for partition, owner := range r.Owners {
		if owner == id {
			r.Owners[partition] = heir
		}
	}
}

// Succeed puts a new member in the place of any that had its folder, since that one must be dead.
func (r *Roster) Succeed(id, folder string) {
	for other, member := range r.Members {
		if other != id && member.Folder == folder {
			r.Remove(other, id)
		}
	}
}

// Balanced returns who should own each partition, moving as few as it can. Among equals, a free one goes to self.
func (r *Roster) Balanced(self string) []string {
	owners, load := slices.Clone(r.Owners), map[string]int{}
	for _, owner := range owners {
		load[owner]++
	}
	ids := slices.Sorted(maps.Keys(r.Members))
	lightest := func(partition int, preferred string) (found string) {
		for _, id := range ids {
			if member := r.Members[id]; member.Leaving || slices.Contains(member.Done, partition) {
				continue
			}
			if found == "" || load[id] < load[found] || load[id] == load[found] && id == preferred {
				found = id
			}
		}
		return found
	}
	move := func(partition int, to string) {
		load[owners[partition]]--
		load[to]++
		owners[partition] = to
	}
	for partition, owner := range owners {
		if owner == "" {
			move(partition, lightest(partition, self))
		}
	}
	for {
		chosen, widest := -1, 1
		for partition, owner := range owners {
			if to := lightest(partition, ""); to != "" && load[owner]-load[to] > widest {
				chosen, widest = partition, load[owner]-load[to]
			}
		}
		if chosen < 0 {
			return owners
		}
		move(chosen, lightest(chosen, ""))
	}
}

// Watch is what one process has seen of the others' beats. The zero value has seen nothing.
type Watch struct{ seen map[string]sighting }

type sighting struct {
	beat  uint64
	since time.Time
	moved bool
}

// Expire removes the members whose beat has stood still for their lease. The roster was read between from and to.
func (w *Watch) Expire(r *Roster, from, to time.Time) {
	seen := map[string]sighting{}
	for id, member := range r.Members {
		switch last, known := w.seen[id]; {
		case !known || last.beat != member.Beat:
			seen[id] = sighting{member.Beat, to, known}
		case from.Sub(last.since) >= member.Lease:
			r.Remove(id, "")
			fallthrough // the removal may not get written
		default:
			seen[id] = last
		}
	}
	w.seen = seen
}

// Alive reports whether a member's beat has been seen to change.
func (w *Watch) Alive(id string) bool { return w.seen[id].moved }
