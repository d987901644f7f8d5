package eftl

import (
	"bytes"
	"context"
	"fmt"
	"strconv"

	"github.com/jobrun/jobrun/schema"
)

// A client cannot choose a reply address. The server gives one to each request, as the number of the request and a
// name for its sender. This package joins the two into one text, such as "17:sender".

// Reply is where the reply to a request goes.
type Reply struct {
	request int64
	to      []byte
}

func replyAddress(f frame) string {
	if f.replyTo == nil {
		return ""
	}
	return strconv.FormatInt(f.request, 10) + ":" + string(unquote(f.replyTo))
}

// ParseReply reads the [Event.Reply] of a request. The result shares memory with address.
func ParseReply(address []byte) (Reply, error) {
	number, to, _ := bytes.Cut(address, []byte(":"))
	request, err := schema.ParseLong(number)
	if err != nil || len(to) == 0 {
		return Reply{}, fmt.Errorf("%s is not the reply address of an eFTL request", schema.Quote(address))
	}
	return Reply{request, to}, nil
}

// Overhead is the most that the address adds to a frame.
func (r Reply) Overhead() int {
	if r.to == nil {
		return 0
	}
	return len(`0,"to":"","req":9223372036854775807`) + 6*len(r.to)
}

func appendReply(dst []byte, seq int64, reply Reply, body []byte) []byte {
	dst = strconv.AppendInt(append(dst, `{"op":15,"req":`...), reply.request, 10)
	return appendBody(schema.AppendJSONString(append(dst, `,"to":`...), reply.to), seq, body)
}

// CheckRequests returns an error if the server is too old for requests and replies.
func (c *Conn) CheckRequests() error {
	if c.welcome.Protocol < 1 {
		return &Error{Code: CodeRequestDisallowed, Reason: "requests and replies need eFTL 6.5 or later"}
	}
	return nil
}

// maxRequests is how many of the latest requests can still get their replies.
const maxRequests = 1 << 14

// Request sends count requests in one write. From then on, answer is called with the id of each
// request that is answered or refused, on the goroutine that reads the connection.
func (c *Conn) Request(
	ctx context.Context, count int, request func(i int) (id uint64, body []byte), answer func(id uint64, body []byte, refusal error),
) error {
	if err := c.CheckRequests(); err != nil {
		return err
	}
	c.publishing.Lock()
	defer c.publishing.Unlock()
	defer c.guard(ctx)()
	c.mu.Lock()
	first := c.lastSeq + 1
	for i := range count {
		c.lastSeq++
		c.requests[c.lastSeq], _ = request(i)
		delete(c.requests, c.lastSeq-maxRequests)
	}
	c.onReply = answer
	c.mu.Unlock()
	return c.sent(c.link.send(count, func(dst []byte, i int) []byte {
		_, body := request(i)
		return appendBody(append(dst, `{"op":13`...), first+int64(i), body)
	}))
}

func (c *Conn) handleReply(f frame) {
	c.mu.Lock()
	id, asked := c.requests[f.seq]
	delete(c.requests, f.seq)
	answer := c.onReply
	c.mu.Unlock()
	switch {
	case !asked:
	case f.failed:
		answer(id, nil, refusal(f.text))
	default:
		answer(id, f.body, nil)
	}
}
