package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
	"github.com/jobrun/jobrun/executor/rejectfile"
	jsoncodec "github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/store"
)

// replaySource gives the stored rejects that belong to one input. It saves nothing, so the input keeps its position.
type replaySource struct {
	*replayed
	input components.Source
	name  string

	file   *os.File
	reader *rejectfile.Reader // nil if there is no file
	// next is a reject that did not fit the last chunk, with the way that it goes.
	next      *rejectfile.Reject
	nextRoute *route
	routes    map[routeKey]*route
	taken     map[string]bool

	// confirmed has the ids that this run has added to the input's list, and length is the size of that.
	confirmed []string
	length    int64
}

type routeKey struct {
	target *node
	form   rejectfile.Form
	link   string
}

func (*replaySource) Plan(*components.Plan)           {}
func (s *replaySource) Delivers() components.Delivers { return s.input.Delivers() }

// Open comes after the outputs have opened. One of them may write the file, and has then cut it back to its checkpoint.
func (s *replaySource) Open(context.Context, *components.Run) error {
	if _, err := s.earlier(); err != nil {
		return err
	}
	s.length = s.run.checkpoints.current.Replayed[s.keyPrefix()+s.name]
	s.routes, s.taken = map[routeKey]*route{}, map[string]bool{}
	var err error
	s.file, err = os.Open(s.path())
	if err != nil {
		return store.UnlessMissing(err)
	}
	size, err := s.file.Seek(0, io.SeekEnd) // what this run adds is for the next
	s.reader = rejectfile.NewReader(io.NewSectionReader(s.file, 0, size))
	return err
}

func (s *replaySource) Close(context.Context) error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

// Read makes a chunk of the next rejects that go the same way.
func (s *replaySource) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	c := &replayChunk{source: s, stays: map[int]bool{}}
	size := 0
	for len(c.rejects) < limit.Rows && size < limit.Bytes && ctx.Err() == nil {
		if err := s.peek(); err != nil {
			return components.Chunk{}, err
		}
		if s.next == nil || c.route != nil && s.nextRoute != c.route {
			break
		}
		c.route, c.rejects, size = s.nextRoute, append(c.rejects, s.next), size+len(s.next.Data)
		s.next = nil
	}
	if c.route == nil && ctx.Err() != nil {
		return components.Chunk{}, context.Cause(ctx)
	} else if c.route == nil {
		return components.Chunk{}, io.EOF
	}
	var decoded components.Output
	err := c.decode(&decoded)
	emit := func(out *components.Output) error {
		*out = decoded
		return nil
	}
	return components.Chunk{Messages: len(c.rejects), Bytes: int64(size), Decode: emit, Done: c.confirm}, err
}

// peek finds the next reject for this input, if there is one.
func (s *replaySource) peek() error {
	earlier, _ := s.earlier() // Open has checked it
	for s.next == nil && s.reader != nil {
		_, reject, err := s.reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if !s.owns(reject) || earlier[reject.ID] || s.taken[reject.ID] {
			continue
		}
		way, err := s.routeOf(reject)
		if err != nil {
			s.stay(reject.ID, err.Error())
		} else if way != nil {
			s.next, s.nextRoute, s.taken[reject.ID] = reject, way, true
		}
	}
	return nil
}

// routeOf returns nil for a reject of another input or partition, and an error for one that none can replay.
func (s *replaySource) routeOf(reject *rejectfile.Reject) (*route, error) {
	if reject.Job != "" && reject.Job != s.run.graph.Name {
		return nil, fmt.Errorf(`it is a reject of the job %s; if that was this job's name, remove "job" from the line`, reject.Job)
	}
	target, err := s.targetOf(reject)
	if err != nil {
		return nil, err
	}
	own := s.run.nodeNamed(s.name)
	if isOwn, err := s.isOwn(reject, target, own); !isOwn {
		return nil, err
	}
	key := routeKey{target, reject.Form, reject.Link}
	if s.routes[key] == nil {
		s.routes[key] = newRoute(target)
		s.routes[key].form, s.routes[key].link = reject.Form, reject.Link
	}
	_, decodes := s.input.(replay.Source)
	switch {
	case reject.Form == rejectfile.Row && target.columnsOf(reject.Link) != nil:
	case reject.Form != rejectfile.Message:
		return nil, fmt.Errorf("it is a row that %s was making, so there is nothing that it could be fed to", target.Name)
	case !s.routes[key].nodes[own]:
		return nil, fmt.Errorf("the messages of %s no longer reach %s one by one", s.name, target.Name)
	case !decodes:
		return nil, fmt.Errorf("a %s cannot decode it again; read its data with a parse step in another job", own.Type)
	}
	return s.routes[key], nil
}

func (r *run) nodeOnceNamed(name string) *node {
	if now, renamed := r.renamed()[name]; renamed {
		name = now
	}
	return r.nodeNamed(name)
}

// targetOf returns the component that has rejected it. If that is gone from a job without branches, the input will do.
func (s *replaySource) targetOf(reject *rejectfile.Reject) (*node, error) {
	if target := s.run.nodeOnceNamed(reject.Component); target != nil {
		return target, nil
	}
	branches := func(n *node) bool {
		return n.step != nil || len(slices.DeleteFunc(slices.Clone(n.Outputs), isRejectLink)) > 1
	}
	input := s.run.nodeOnceNamed(reject.Input)
	if input != nil && input.source != nil && reject.Form == rejectfile.Message && reject.Rows == 0 &&
		!slices.ContainsFunc(input.flow.nodes, branches) {
		return input, nil
	}
	return nil, fmt.Errorf("the job has no component %s; give `was: %[1]s` to the one that has taken its place", reject.Component)
}

// isOwn reports whether it is for this source, in this partition, to replay a reject.
func (s *replaySource) isOwn(reject *rejectfile.Reject, target, own *node) (bool, error) {
	gave := func(n *node) bool {
		source, ok := n.Component.(*replaySource).input.(replay.Source)
		return ok && source.Gave(reject.Origin)
	}
	candidates := slices.DeleteFunc(slices.Clone(target.sources), func(n *node) bool { return !isReplay(n.Node) })
	switch input := s.run.nodeOnceNamed(reject.Input); {
	case len(candidates) == 0:
		return false, fmt.Errorf("each run reads the input of %s again, so it needs no replay", target.Name)
	case slices.Contains(candidates, input):
		candidates = []*node{input}
	case reject.Form != rejectfile.Message: // any of them can carry it
		candidates = candidates[:1]
	case len(candidates) > 1:
		candidates = slices.DeleteFunc(candidates, func(n *node) bool { return !gave(n) })
	}
	if len(candidates) != 1 {
		return false, errors.New(`its origin does not tell which input it came by; add "input": "NAME" to its line`)
	}
	partition := s.run.partition
	switch {
	case candidates[0] != own || partition == nil || partition.Partitions == 1:
		return candidates[0] == own, nil
	case reject.Partition != nil && *reject.Partition < partition.Partitions:
		return *reject.Partition == partition.number, nil
	case reject.Form == rejectfile.Message && gave(own):
		return true, nil
	}
	return false, errors.New(unknownPartition) // unless another partition knows it
}

// replayChunk is some rejects that go the same way, and the origin of their rows.
type replayChunk struct {
	source  *replaySource
	route   *route
	rejects []*rejectfile.Reject

	mu    sync.Mutex
	stays map[int]bool
}

func (c *replayChunk) Place(unit int) string             { return c.rejects[unit].Origin }
func (c *replayChunk) Envelope(unit int) replay.Envelope { return c.rejects[unit].Envelope }

func (c *replayChunk) Data(unit int) []byte {
	if c.route.form == rejectfile.Row {
		return nil
	}
	return replay.Bytes(c.rejects[unit].Data)
}

func (c *replayChunk) AppendID(dst []byte, unit int) []byte {
	return append(dst, c.rejects[unit].ID...)
}

func (c *replayChunk) stay(unit int, reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stays[unit] = true
	c.source.stay(c.rejects[unit].ID, reason)
}

func (c *replayChunk) confirm() (err error) {
	var ids []string
	for unit, reject := range c.rejects {
		if !c.stays[unit] {
			ids = append(ids, reject.ID)
		}
	}
	if s := c.source; len(ids) > 0 {
		s.confirmed = append(s.confirmed, ids...)
		s.length, err = s.run.folder.AddReplayed(s.name, s.length, ids)
	}
	return err
}

func (c *replayChunk) decode(out *components.Output) error {
	if c.route.form == rejectfile.Row {
		return c.decodeRows(out)
	}
	messages := make([]replay.Message, len(c.rejects))
	for unit, reject := range c.rejects {
		messages[unit] = replay.Message{Place: reject.Origin, Data: c.Data(unit), Envelope: reject.Envelope}
	}
	err := c.source.input.(replay.Source).Decode(messages, out)
	for i := range out.Batches {
		out.Batches[i].Batch.Origin = c
	}
	for i := range out.Rejects {
		out.Rejects[i].Batch.Origin = c
	}
	return err
}

// decodeRows makes rows for the target itself. It emits each run of those that one source or step gave as a batch.
func (c *replayChunk) decodeRows(out *components.Output) error {
	target := c.route.target
	columns := target.columnsOf(c.route.link)
	decoder, err := jsoncodec.NewDecoder(components.Target{Schema: columns, Zone: target.Plan.Job.Zone}, jsoncodec.Options{})
	if err != nil {
		return err
	}
	for unit, reject := range c.rejects {
		var values map[string]json.RawMessage
		_ = json.Unmarshal([]byte(reject.Data), &values) // the decoder says what is wrong with it
		for _, field := range columns.Fields() {
			if values != nil && values[field.Name] == nil {
				c.stay(unit, fmt.Sprintf("%s now takes the column %s, which the stored row lacks; add it to the data", target.Name, field.Name))
			}
		}
	}
	for first, end := 0, 0; first < len(c.rejects); first = end {
		var rows [][]byte
		var units []int32
		for ; end < len(c.rejects) && c.rejects[end].Input == c.rejects[first].Input; end++ {
			if !c.stays[end] {
				rows, units = append(rows, []byte(c.rejects[end].Data)), append(units, int32(end))
			}
		}
		decoded := decoder.Decode(rows)
		for _, failure := range decoded.Rejects {
			c.stay(int(units[failure.Row]), failure.Err.Error())
		}
		batch := components.Batch{Origin: c, Units: units, Link: c.route.link}.Derive(decoded.Record, decoded.Units)
		if maker := c.source.run.nodeOnceNamed(c.rejects[first].Input); maker != nil {
			batch.Source = maker.Name
		}
		out.EmitTo(injectedPort, batch)
	}
	return nil
}
