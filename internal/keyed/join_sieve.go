package keyed

// Verdict is what a condition says of a pair.
type Verdict uint8

// The verdicts. A pair whose condition has failed is not given, but its left row does not count as unmatched either.
const (
	PairDropped Verdict = iota
	PairKept
	PairFailed
)

// Condition judges pairs of encoded rows. It may use up the slices.
type Condition func(left, right [][]byte) []Verdict

// sieve is a [JoinOutput] that collects the pairs of one call, so that a condition can judge them together.
// A left row that expires meanwhile is collected too, since only then is it known whether that has a partner.
type sieve struct {
	condition Condition
	data      []byte
	results   []sieved
}

// sieved has a right number of 0 for a row that has expired without a partner so far. Its rows follow each other in data.
type sieved struct {
	left, right       JoinRow
	leftEnd, rightEnd int
}

func (s *sieve) Pair(left, right JoinRow) {
	s.data = append(append(s.data, left.Data...), right.Data...)
	s.results = append(s.results, sieved{left, right, len(s.data) - len(right.Data), len(s.data)})
}

func (s *sieve) Unmatched(left JoinRow) { s.Pair(left, JoinRow{}) }

func (s *sieve) Full() bool {
	const listed = 160 // what a pair takes beside its rows
	return len(s.data)+listed*len(s.results) > 4*batchBytes
}

// Require lets only the pairs that meet a condition count.
func (j *Join) Require(condition Condition) { j.sieve = &sieve{condition: condition} }

// sift gives what the sieve has collected, in order.
func (j *Join) sift(out JoinOutput) {
	s, start := j.sieve, 0
	var lefts, rights [][]byte
	for i := range s.results {
		r := &s.results[i]
		r.left.Data, r.right.Data, start = s.data[start:r.leftEnd], s.data[r.leftEnd:r.rightEnd], r.rightEnd
		if r.right.Number != 0 {
			lefts, rights = append(lefts, r.left.Data), append(rights, r.right.Data)
		}
	}
	var verdicts []Verdict
	if lefts != nil {
		verdicts = s.condition(lefts, rights)
	}
	matched := map[int64]bool{}
	for _, r := range s.results {
		if r.right.Number == 0 {
			if !matched[r.left.Number] {
				out.Unmatched(r.left)
			}
			continue
		}
		if verdicts[0] == PairKept {
			out.Pair(r.left, r.right)
		}
		if verdicts[0] != PairDropped {
			matched[r.left.Number] = true
			// The row may have expired, and another may have its place.
			if marks := j.marks.at(r.left.item); !marks.right && j.held.at(r.left.item).number == r.left.Number {
				marks.matched = true
			}
		}
		verdicts = verdicts[1:]
	}
	s.data, s.results = s.data[:0], s.results[:0]
}
