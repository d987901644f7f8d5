package eftl

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/jobrun/jobrun/schema"
)

// Login says where to connect, and as whom.
type Login struct {
	// URL has neither credentials nor a query, so it is safe to print.
	URL                          string
	Username, Password, ClientID string
}

// At returns a login for each URL in a list joined by "|". A URL has the form
// ws[s]://[user:password@]host:port/channel[?clientId=ID], and its values win over those of l.
func (l Login) At(list string) ([]Login, error) {
	var logins []Login
	for text := range strings.SplitSeq(list, "|") {
		// The parser's error would show the password.
		address, err := url.Parse(strings.TrimSpace(text))
		if err != nil || address.Scheme != "ws" && address.Scheme != "wss" || address.Hostname() == "" ||
			address.Fragment != "" || strings.Contains(address.Path, "@") {
			return nil, errors.New("an eFTL URL has the form ws://host:8585/channel, or wss:// for TLS; percent-encode a password inside it")
		}
		login := l
		if name := address.User.Username(); name != "" {
			login.Username = name
		}
		if password, given := address.User.Password(); given {
			login.Password = password
		}
		query := address.Query()
		if id := query.Get("clientId"); id != "" {
			login.ClientID = id
		}
		query.Del("clientId")
		if len(query) > 0 {
			return nil, errors.New("the only parameter of an eFTL URL is clientId")
		}
		address.User, address.RawQuery = nil, ""
		login.URL = address.String()
		logins = append(logins, login)
	}
	return logins, nil
}

// Options has the rest of a connection's settings.
type Options struct {
	TLS               *tls.Config
	NotificationToken string
	// MaxPendingAcks asks the server to send this many events ahead of their acks. It may silently grant fewer.
	MaxPendingAcks int
	// Resume asks to go on where a lost connection ended. See [Conn.Resumed].
	Resume *Conn
	// Deliver is given the events that have arrived, in order, and must not keep the slice.
	// It may wait, which holds the server back, but only until ctx ends.
	Deliver func(ctx context.Context, events []Event)
	// Notice is given the server's errors that belong to no request and leave the connection open.
	Notice func(err *Error)
}

// Dial connects and logs in, and ctx bounds only that. Its error is an [*Error].
func Dial(ctx context.Context, login Login, options Options) (*Conn, error) {
	request := loginFrame{
		Op: opLogin, Protocol: 1, ClientType: "golang", ClientVersion: "jobrun",
		User: login.Username, Password: login.Password, ClientID: login.ClientID,
		MaxPendingAcks: options.MaxPendingAcks, Options: map[string]any{"_qos": "true"},
	}
	if options.NotificationToken != "" {
		request.Options["notification_token"] = options.NotificationToken
	}
	if lost := options.Resume; lost == nil || !lost.resumable() {
		options.Resume = nil
	} else {
		request.ClientID, request.Token, request.Options["_resume"] = lost.welcome.ClientID, lost.welcome.Token, "true"
		login.ClientID = request.ClientID
	}
	link, err := upgrade(ctx, login, options.TLS)
	if err != nil {
		return nil, err
	}
	disarm := context.AfterFunc(ctx, link.cut)
	welcome, err := logIn(link, request)
	if !disarm() {
		err = coded(CodeLost, "the server did not answer the login in time")
	}
	if err != nil {
		link.cut()
		_ = link.ws.CloseNow()
		return nil, err
	}
	return start(link, welcome, options), nil
}

func upgrade(ctx context.Context, login Login, tlsConfig *tls.Config) (*link, error) {
	address, header := login.URL, http.Header{}
	if login.ClientID != "" {
		address += "?client_id=" + strings.ReplaceAll(url.QueryEscape(login.ClientID), "+", "%20")
	}
	if login.Username != "" || login.Password != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(login.Username+":"+login.Password)))
	}
	var dialled atomic.Pointer[socket]
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			dialled.Store(&socket{Conn: conn})
			return dialled.Load(), nil
		},
	}
	defer transport.CloseIdleConnections()
	// Following a redirect would send the password to a server that the job does not name.
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	//nolint:bodyclose // The library closes it.
	ws, response, err := websocket.Dial(ctx, address, &websocket.DialOptions{HTTPClient: client, HTTPHeader: header, Subprotocols: []string{subprotocol}})
	if err != nil {
		return nil, upgradeError(response, err)
	}
	ws.SetReadLimit(schema.MaxRecordBytes)
	return &link{ws: ws, socket: dialled.Load()}, nil
}

func upgradeError(response *http.Response, err error) *Error {
	if response == nil {
		if inner := new(url.Error); errors.As(err, &inner) {
			err = inner.Err
		}
		return &Error{Code: CodeLost, Reason: err.Error(), Passing: true, cause: err}
	}
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return &Error{Code: status, Reason: coded(CodeNotAuthenticated, "").Reason}
	case status == http.StatusNotFound:
		return &Error{Code: status, Reason: "the server has no such channel; check the URL's path"}
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests:
		return &Error{Code: status, Reason: "the server is unavailable", Passing: true}
	default:
		return &Error{Code: status, Reason: "the server did not open a WebSocket; check the URL's scheme, port and path"}
	}
}

func logIn(link *link, request loginFrame) (welcomeFrame, error) {
	var welcome welcomeFrame
	if err := link.sendText(marshal(request)); err != nil {
		return welcome, linkError(err)
	}
	text, err := link.read()
	if err != nil {
		return welcome, linkError(err)
	}
	if err := stdjson.Unmarshal(text, &welcome); err != nil {
		return welcome, malformed(err)
	}
	switch {
	case welcome.Op == opGoodbye || welcome.Op == opError:
		return welcome, refusal(text)
	case welcome.Op != opWelcome:
		return welcome, malformed(fmt.Errorf("op %d came in place of the welcome", welcome.Op))
	case !bool(welcome.QoS):
		return welcome, &Error{Code: int(websocket.StatusPolicyViolation), Reason: "the server does not offer acknowledged delivery, without which messages could be lost"}
	}
	return welcome, nil
}

// refusal returns the error that a frame carries.
func refusal(text []byte) *Error {
	var answer answerFrame
	if err := stdjson.Unmarshal(text, &answer); err != nil {
		return malformed(err)
	}
	return coded(answer.Code, answer.Reason)
}

func malformed(err error) *Error {
	return &Error{Code: int(websocket.StatusProtocolError), Reason: "the server sent a malformed frame: " + err.Error()}
}

func linkError(err error) *Error {
	var closed websocket.CloseError
	var timeout net.Error
	switch {
	case errors.As(err, &closed):
		return coded(int(closed.Code), closed.Reason)
	case errors.Is(err, websocket.ErrMessageTooBig):
		return &Error{Code: int(websocket.StatusMessageTooBig), Reason: fmt.Sprintf("the server sent a frame over the limit of %d MiB", schema.MaxRecordBytes>>20)}
	case errors.As(err, &timeout) && timeout.Timeout():
		return coded(CodeLost, "the server fell silent")
	}
	return coded(CodeLost, "")
}

// seconds converts a time in a welcome, where zero or less means none.
func seconds(s float64) time.Duration {
	return time.Duration(max(0, min(s, 1e6)) * float64(time.Second))
}
