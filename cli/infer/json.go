package infer

import (
	"bytes"
	"cmp"
	standard "encoding/json"
	"errors"
	"fmt"
	"io"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// json has the job's own reader find the rows, and give each as its text. It passes over rejects, as the job will.
func (s *starter) json(content io.Reader) (*yaml.Node, error) {
	start, err := io.ReadAll(io.LimitReader(content, schema.MaxRecordBytes))
	if err != nil {
		return nil, err
	}
	job := &nestedJob{row: new(shape)}
	job.value, job.remark = findEnvelope(start)
	if job.value != "" {
		job.key = "envelope"
	} else {
		job.warning = job.remark
	}
	decoder, err := json.NewDecoder(codec.Target{Schema: schema.Of(schema.Column("row", schema.String))},
		json.Options{Envelope: job.value, Paths: map[string]string{"row": "$"}})
	if err != nil {
		return nil, err
	}
	var firstReject error
	rejects := 0
	splitter := json.NewSplitter(io.MultiReader(bytes.NewReader(start), content), decoder)
	err = codec.EachBlock(splitter, func(block codec.Block, decoded codec.Decoded) error {
		rejects += len(decoded.Rejects)
		for _, reject := range decoded.Rejects {
			err := fmt.Errorf("line %d: %w", block.Line(reject.Row), reject.Err)
			if errors.Is(err, json.ErrNotUTF8) {
				return fmt.Errorf("%w, and name it as in --encoding windows-1252", err)
			} else if firstReject == nil {
				firstReject = err
			}
		}
		rows := schema.TextsOf(decoded.Record.Column(0))
		for row := range int(decoded.Record.NumRows()) {
			job.row.addJSON(rows.At(row))
		}
		return nil
	})
	if err != nil || len(job.row.fields) == 0 {
		return nil, cmp.Or(err, firstReject, errNoRows)
	}
	if firstReject != nil {
		job.warning = fmt.Sprintf("The job will reject %d of the records. The first is on %v", rejects, firstReject)
	}
	return job.write(s)
}

// findEnvelope returns the key of the rows if a file is one object that has nothing but
// an array of them, or that is too large for one record. Otherwise the object is the row.
func findEnvelope(start []byte) (envelope, remark string) {
	members := standard.NewDecoder(bytes.NewReader(start))
	if opening, _ := members.Token(); opening != standard.Delim('{') {
		return "", ""
	}
	keys := 0
	var err error
	longest := int64(0)
	for err == nil && members.More() {
		token, _ := members.Token()
		key, _ := token.(string)
		from, to := members.InputOffset(), int64(len(start))
		err = members.Decode(new(standard.RawMessage))
		if err == nil {
			to = members.InputOffset()
		}
		elements, isArray := bytes.CutPrefix(bytes.TrimLeft(start[from:to], ": \t\r\n"), []byte{'['})
		if isArray && bytes.HasPrefix(bytes.TrimSpace(elements), []byte{'{'}) && to-from > longest {
			envelope, longest = key, to-from
		}
		keys++
	}
	switch {
	case envelope != "" && errors.Is(err, io.ErrUnexpectedEOF) && len(start) == schema.MaxRecordBytes:
		return envelope, "the object is too large for one row, so its other members are passed over"
	case err != nil || envelope == "" || string(bytes.TrimSpace(start[members.InputOffset():])) != "}":
		return "", ""
	case keys == 1:
		return envelope, ""
	}
	return "", fmt.Sprintf("The file is one row. For a row for each element of %q, explode it, or make it the envelope.", envelope)
}

// addJSON takes a value that the reader has checked.
func (s *shape) addJSON(value []byte) {
	switch value[0] {
	case 'n':
	case '{':
		s.forms |= objectForm
		_ = json.Members(value, func(key, member []byte) error {
			if len(s.fields) <= mostFields {
				s.field(unescape(key)).addJSON(member)
			}
			return nil
		})
	case '[':
		s.forms |= arrayForm
		json.Elements(value, s.elements().addJSON)
	case '"':
		s.forms |= plainForm
		if !s.isText() {
			s.addValue(unescape(value[1:len(value)-1]), isDate|isTimestamp)
		}
	default:
		s.forms |= plainForm
		s.add(value, isBoolean|isLong|isNumber)
	}
}

func unescape(text []byte) []byte {
	var plain string
	if bytes.IndexByte(text, '\\') < 0 || standard.Unmarshal(fmt.Appendf(nil, `"%s"`, text), &plain) != nil {
		return text
	}
	return []byte(plain)
}
