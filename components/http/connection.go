package http

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/jobrun/jobrun/components"
)

// Connection is an HTTP server. With username and password it uses basic authentication.
type Connection struct {
	components.Endpoint
	Token   components.Secret                 `yaml:"token" doc:"A bearer token."`
	OAuth2  *OAuth2                           `yaml:"oauth2" doc:"Gets bearer tokens with client credentials, and renews them."`
	Headers components.Map[components.Secret] `yaml:"headers" doc:"Headers for every request, such as an API key. They are kept secret."`
	Query   components.Map[components.Secret] `yaml:"query" doc:"Query parameters for every request, such as an API key. They are kept secret."`

	base url.URL

	mu    sync.Mutex // guards the rest, and is held while a token is fetched
	token *oauth2.Token
	// notBefore is when the server has asked to be tried again.
	notBefore time.Time
}

// OAuth2 has the settings of the client credentials grant.
type OAuth2 struct {
	TokenURL     components.URL         `yaml:"token_url" required:"true" doc:"Where tokens are issued."`
	ClientID     string                 `yaml:"client_id" required:"true" doc:"The client's id."`
	ClientSecret components.Secret      `yaml:"client_secret" required:"true" doc:"The client's secret."`
	Scopes       []string               `yaml:"scopes" doc:"The scopes to ask for."`
	Params       components.Map[string] `yaml:"params" doc:"Further parameters of the token request, such as audience."`
}

// Plan implements [components.Component].
func (c *Connection) Plan(p *components.Plan) {
	if len(c.URLs) != 1 {
		p.Fault("url", "an http connection needs one url, such as https://api.example.com/v2")
		return
	}
	base, err := url.Parse(string(c.URLs[0]))
	switch {
	case err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "":
		p.Fault("url", "url starts with https:// or http://, and names a host")
	case base.User != nil || base.RawQuery != "":
		p.Fault("url", "url has no login and no query; give those as username and password, or under query")
	case c.TLS != nil && base.Scheme == "http":
		p.Fault("tls", "tls needs a url with https://")
	default:
		c.base = *base
	}
	if basic := c.Username != "" || c.Password != ""; basic && c.Token != "" || (basic || c.Token != "") && c.OAuth2 != nil {
		p.Fault("", "give only one of username and password, token, and oauth2")
	}
	checkHeaderNames(p, c.Headers)
}

func checkHeaderNames[T any](p *components.Plan, headers components.Map[T]) {
	for _, header := range headers {
		if !httpguts.ValidHeaderFieldName(header.Key) {
			p.Fault("headers."+header.Key, "%q cannot be the name of a header", header.Key)
		}
	}
}

// Open implements [components.Connection].
func (c *Connection) Open(context.Context, *components.Run) error {
	_, err := c.TLS.Config()
	return err
}

// conn is a client, which connects when it is first used.
type conn struct {
	*Connection
	transport *http.Transport
}

// Dial implements [components.Connection].
func (c *Connection) Dial(context.Context, string) (components.Conn, error) {
	config, err := c.TLS.Config()
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.TLSHandshakeTimeout, transport.MaxIdleConnsPerHost = config, c.ConnectTimeout, transport.MaxIdleConns
	transport.DialContext = (&net.Dialer{Timeout: c.ConnectTimeout}).DialContext
	return &conn{c, transport}, err
}

func (*conn) Alive() bool { return true }

func (c *conn) Close() error {
	c.transport.CloseIdleConnections()
	return nil
}

// resolve returns the address of a path below the base. The path is escaped already, and may have a query.
func (c *Connection) resolve(path string) (*url.URL, error) {
	address := c.base.String()
	if path != "" && path[0] != '?' {
		address, path = strings.TrimSuffix(address, "/")+"/", strings.TrimPrefix(path, "/")
	}
	resolved, err := url.Parse(address + strings.ReplaceAll(path, " ", "%20"))
	if err != nil || resolved.Fragment != "" {
		return nil, errors.New("this is no path of a URL; write % as %25, and # as %23")
	}
	return resolved, nil
}

// isOwn reports whether an address is on the connection's server, and so may get its credentials.
func (c *Connection) isOwn(address *url.URL) bool {
	return address.Scheme == c.base.Scheme && strings.EqualFold(address.Hostname(), c.base.Hostname()) && port(address) == port(&c.base)
}

func port(address *url.URL) string {
	return cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme])
}

// authorize adds the connection's credentials, headers and parameters. Rejected is a token that is not to be used again.
func (c *conn) authorize(request *http.Request, rejected string) error {
	for _, header := range c.Headers {
		if request.Header.Get(header.Key) == "" {
			request.Header.Set(header.Key, c.Reread(string(header.Value)))
		}
	}
	for _, param := range c.Query {
		if !request.URL.Query().Has(param.Key) {
			request.URL = withParam(request.URL, param.Key, c.Reread(string(param.Value)))
		}
	}
	switch {
	case c.Username != "" || c.Password != "":
		request.SetBasicAuth(c.Username, c.Reread(string(c.Password)))
	case c.Token != "":
		request.Header.Set("Authorization", "Bearer "+c.Reread(string(c.Token)))
	case c.OAuth2 != nil:
		token, err := c.currentToken(request.Context(), rejected)
		if err != nil {
			return err
		}
		token.SetAuthHeader(request)
	}
	return nil
}

// withParam adds a query parameter, and leaves the spelling of the others alone.
func withParam(address *url.URL, name, value string) *url.URL {
	extended := *address
	extended.RawQuery = strings.TrimPrefix(address.RawQuery+"&"+escape(name)+"="+escape(value), "&")
	return &extended
}

// escape makes a value safe both in a path and in a query.
func escape(value string) string { return strings.ReplaceAll(url.QueryEscape(value), "+", "%20") }

func (c *conn) currentToken(ctx context.Context, rejected string) (*oauth2.Token, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.token.Valid() && c.token.Type()+" "+c.token.AccessToken != rejected {
		return c.token, nil
	}
	grant := clientcredentials.Config{
		ClientID: c.OAuth2.ClientID, ClientSecret: c.Reread(string(c.OAuth2.ClientSecret)),
		TokenURL: string(c.OAuth2.TokenURL), Scopes: c.OAuth2.Scopes, EndpointParams: url.Values{},
	}
	for _, param := range c.OAuth2.Params {
		grant.EndpointParams.Set(param.Key, param.Value)
	}
	token, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, c.client()))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		err = fmt.Errorf("no token was issued: %s %s", refusal.Response.Status, refusal.ErrorCode)
		if mayPass(refusal.Response.StatusCode) {
			err = components.Passing(err)
		}
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("asking for a token: %w", transportFault(err))
	}
	c.token = token
	return token, nil
}

// client follows no redirect by itself, since it would take headers along that it does not know to be secret.
func (c *conn) client() *http.Client {
	return &http.Client{Transport: c.transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}
