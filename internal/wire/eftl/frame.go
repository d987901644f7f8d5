package eftl

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// frame has the fields of the frequent frames: events, publishes and acks. It shares memory with text.
type frame struct {
	text                     []byte
	op                       int64
	seq, storeID, deliveries int64
	subscription             []byte // the JSON text of `to` or `id`
	body                     []byte
	replyTo                  []byte // the JSON text of a request's `reply_to`
	request                  int64
	failed                   bool // it has `err`
}

// decodeFrame reads a frame. With an error it returns the fields that came before the fault.
func decodeFrame(text []byte) (frame, error) {
	f := frame{text: text, op: -1}
	err := json.Members(text, func(name, value []byte) (err error) {
		switch string(name) {
		case "op":
			f.op, err = schema.ParseLong(value)
		case "seq":
			f.seq, err = schema.ParseLong(value)
		case "sid":
			f.storeID, err = schema.ParseLong(value)
		case "cnt":
			f.deliveries, err = schema.ParseLong(value)
		case "req":
			f.request, err = schema.ParseLong(value)
		case "reply_to":
			f.replyTo = value
		case "to", "id":
			f.subscription = value
		case "body":
			f.body = value
		case "err":
			f.failed = true
		}
		if err != nil {
			return fmt.Errorf("%s: %w", string(name), err)
		}
		return nil
	})
	if err == nil && f.op < 0 {
		err = errors.New("it has no op")
	}
	return f, err
}

// unquote returns the content of a JSON string, or nil for any other value.
func unquote(value []byte) []byte {
	if len(value) >= 2 && value[0] == '"' && bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	var text string
	if stdjson.Unmarshal(value, &text) != nil {
		return nil
	}
	return []byte(text)
}

// marshal writes one of this package's frame structs, which cannot fail.
func marshal(frame any) []byte {
	text, _ := stdjson.Marshal(frame)
	return text
}

const (
	heartbeatText  = `{"op":0}`
	disconnectText = `{"op":11}`
	// publishOverhead is the most that a publish frame adds to its body.
	publishOverhead = len(`{"op":8,"seq":9223372036854775807,"body":}`)
)

func appendPublish(dst []byte, seq int64, body []byte) []byte {
	return appendBody(append(dst, `{"op":8`...), seq, body)
}

// appendBody ends a frame.
func appendBody(dst []byte, seq int64, body []byte) []byte {
	dst = strconv.AppendInt(append(dst, `,"seq":`...), seq, 10)
	return append(append(append(dst, `,"body":`...), body...), '}')
}

// appendAck acknowledges one event or publish, or with a subscription all its events up to seq.
func appendAck(dst []byte, seq int64, subscription string) []byte {
	dst = strconv.AppendInt(append(dst, `{"op":9,"seq":`...), seq, 10)
	if subscription != "" {
		dst = schema.AppendJSONString(append(dst, `,"id":`...), []byte(subscription))
	}
	return append(dst, '}')
}

// appendEvent leaves out the numbers that are zero.
func appendEvent(dst []byte, f frame) []byte {
	dst = append(append(dst, `{"op":7,"to":`...), f.subscription...)
	if f.seq != 0 {
		dst = strconv.AppendInt(append(dst, `,"seq":`...), f.seq, 10)
	}
	if f.replyTo != nil {
		dst = append(append(dst, `,"reply_to":`...), f.replyTo...)
		dst = strconv.AppendInt(append(dst, `,"req":`...), f.request, 10)
	}
	if f.storeID != 0 {
		dst = strconv.AppendInt(append(dst, `,"sid":`...), f.storeID, 10)
		dst = strconv.AppendInt(append(dst, `,"cnt":`...), f.deliveries, 10)
	}
	return append(append(append(dst, `,"body":`...), f.body...), '}')
}
