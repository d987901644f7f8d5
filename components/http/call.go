package http

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/tlsconf"
)

const (
	maxRedirects = 10
	// shownBytes is how much of a refusal's body goes into its message.
	shownBytes = 500
	// shortestToken keeps a placeholder, such as x, from garbling that message.
	shortestToken = 4
)

// call is one request, with the redirects and the renewal of a token that it may take.
type call struct {
	method  string
	address *url.URL
	header  http.Header
	body    []byte
}

// statusError is an answer that is no success.
type statusError struct {
	code int
	text string
}

func (e *statusError) Error() string { return e.text }

func mayPass(code int) bool {
	return code == http.StatusRequestTimeout || code == http.StatusTooEarly || code == http.StatusTooManyRequests ||
		code >= 500 && code != http.StatusNotImplemented && code != http.StatusHTTPVersionNotSupported
}

// do writes the body of a successful answer to into, and returns the answer. It fails once the server has been silent for response_timeout.
func (c *conn) do(ctx context.Context, call call, into io.Writer) (*http.Response, error) {
	if wait := c.mustWait(); wait > 0 {
		return nil, components.Passing(fmt.Errorf("the server has asked for a pause, of which %s are left", wait.Round(time.Millisecond)))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.ResponseTimeout, func() {
		cancel(fmt.Errorf("the server was silent for %s (response_timeout)", c.ResponseTimeout))
	})
	defer silence.Stop()
	response, err := c.follow(ctx, call)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	// After a write, See Other says that it has been done.
	if code := response.StatusCode; code/100 != 2 && (code != http.StatusSeeOther || call.method == http.MethodGet) {
		return nil, c.refusal(response)
	}
	if response.StatusCode == http.StatusMultiStatus && call.method != http.MethodGet && into == io.Discard {
		return nil, fmt.Errorf("the server may have taken only some of the rows: %w", c.refusal(response))
	}
	for buffer := make([]byte, 32<<10); ; silence.Reset(c.ResponseTimeout) {
		count, err := response.Body.Read(buffer)
		if _, err := into.Write(buffer[:count]); err != nil {
			return nil, err
		}
		if errors.Is(err, io.EOF) {
			return response, nil
		} else if err != nil {
			return nil, components.Passing(fmt.Errorf("the answer was cut short: %w", cmp.Or(context.Cause(ctx), err)))
		}
	}
}

// follow returns the first answer that is neither a redirect that is safe to follow, nor a first refusal of the credentials.
func (c *conn) follow(ctx context.Context, call call) (*http.Response, error) {
	rejected, renewed := "", false
	for range maxRedirects + 1 {
		request, err := http.NewRequestWithContext(ctx, call.method, call.address.String(), bytes.NewReader(call.body))
		if err == nil && c.isOwn(call.address) {
			request.Header = call.header.Clone()
			err = c.authorize(request, rejected)
		}
		if err != nil {
			return nil, err
		}
		response, err := c.client().Do(request)
		if err != nil {
			return nil, transportFault(err)
		}
		target, _ := response.Location() // nil if it has none
		keepsMethod := response.StatusCode == http.StatusTemporaryRedirect || response.StatusCode == http.StatusPermanentRedirect
		switch {
		case response.StatusCode == http.StatusUnauthorized && !renewed:
			rejected, renewed = request.Header.Get("Authorization"), true
		case response.StatusCode/100 != 3 || target == nil || call.address.Scheme == "https" && target.Scheme != "https":
			return response, nil
		case call.method == http.MethodGet || keepsMethod && c.isOwn(target):
			call.address = target
		default: // the rows would be left behind, or go to another server
			return response, nil
		}
		response.Body.Close()
	}
	return nil, fmt.Errorf("the server redirected more than %d times", maxRedirects)
}

// transportFault leaves out the address, whose query may be secret.
func transportFault(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return cmp.Or(tlsconf.Refusal(err), components.Passing(err))
}

// excerpt returns the start of an answer. That may quote the request's token, which is no setting and so is masked nowhere else.
func excerpt(body io.Reader, request *http.Request) string {
	_, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	start, _ := io.ReadAll(io.LimitReader(body, shownBytes+int64(len(token)))) // the status says enough without it
	text := string(start)
	if cut := strings.LastIndexAny(text, " \t\n\",<>"); len(text) > shownBytes { // half a secret would not be recognized
		text = text[:max(cut, 0)]
	}
	if len(token) >= shortestToken {
		text = strings.ReplaceAll(text, token, components.Mask)
	}
	return strings.Join(strings.Fields(text), " ")
}

func (c *conn) refusal(response *http.Response) error {
	text := "the server answered " + response.Status
	if target, err := response.Location(); err == nil {
		text += fmt.Sprintf(", and pointed to %s://%s%s", target.Scheme, target.Host, target.Path)
	} else if body := excerpt(response.Body, response.Request); body != "" {
		text += ": " + body
	}
	err := &statusError{response.StatusCode, text}
	if !mayPass(response.StatusCode) {
		return err
	}
	pause := response.Header.Get("Retry-After")
	until, _ := http.ParseTime(pause)
	if seconds, err := strconv.ParseUint(pause, 10, 31); err == nil {
		until = time.Now().Add(time.Duration(seconds) * time.Second)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if until.After(c.notBefore) {
		c.notBefore = until
	}
	return components.Passing(err)
}

func (c *Connection) mustWait() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Until(c.notBefore)
}
