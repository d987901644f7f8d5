package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/jobrun/jobrun/components"
)

const oauthBearer = "oauthbearer"

// OAuth2 has the settings of the client credentials grant.
type OAuth2 struct {
	TokenURL     components.URL         `yaml:"token_url" required:"true" doc:"Where tokens are issued."`
	ClientID     string                 `yaml:"client_id" required:"true" doc:"The client's id."`
	ClientSecret components.Secret      `yaml:"client_secret" required:"true" doc:"The client's secret."`
	Scopes       []string               `yaml:"scopes" doc:"The scopes to ask for."`
	Extensions   components.Map[string] `yaml:"extensions" doc:"SASL extensions that go to the broker with the token, such as logicalCluster."`
}

func (o *OAuth2) client() string {
	if o == nil {
		return ""
	}
	return o.ClientID
}

func (c *Connection) hasLogin() bool {
	return c.Username != "" || c.Password != "" || c.Token != "" || c.OAuth2 != nil
}

func (c *Connection) planLogin(p *components.Plan) {
	bearer, password := c.Token != "" || c.OAuth2 != nil, c.Username != "" || c.Password != ""
	switch {
	case bearer && password || c.Token != "" && c.OAuth2 != nil:
		p.Fault("", "give only one of username and password, token, and oauth2")
	case password && (c.Username == "" || c.Password == ""):
		p.Fault("", "give both username and password")
	case c.SASL == "" && bearer:
		c.SASL = oauthBearer
	case c.SASL == "" && password:
		c.SASL = "plain"
	case c.SASL == oauthBearer && !bearer:
		p.Fault("sasl", "oauthbearer needs token or oauth2")
	case c.SASL != "" && c.SASL != oauthBearer && !password:
		p.Fault("sasl", "%s needs username and password", c.SASL)
	}
}

// mechanism returns nil if there is no login. It reads the secret anew for each connection.
func (c *Connection) mechanism() sasl.Mechanism {
	if c.embedded != nil {
		return plain.Auth{User: embeddedUser, Pass: c.embedded.password}.AsMechanism()
	}
	scramLogin := func(context.Context) (scram.Auth, error) {
		user, password, err := c.userAndPassword()
		return scram.Auth{User: user, Pass: password}, err
	}
	switch c.SASL {
	case "plain":
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			user, password, err := c.userAndPassword()
			return plain.Auth{User: user, Pass: password}, err
		})
	case "scram-sha-256":
		return scram.Sha256(scramLogin)
	case "scram-sha-512":
		return scram.Sha512(scramLogin)
	case oauthBearer:
		return oauth.Oauth(c.bearer)
	}
	return nil
}

func (c *Connection) userAndPassword() (user, password string, err error) {
	if !c.loginInFile {
		return c.Username, c.Reread(string(c.Password)), nil
	}
	file, err := readProperties(c.Properties)
	options := file.loginOptions()
	return options["username"], options["password"], err
}

// tokenCache shares one token among the connections to all brokers.
type tokenCache struct {
	mu    sync.Mutex
	token *oauth2.Token
}

func (c *Connection) bearer(ctx context.Context) (oauth.Auth, error) {
	if c.OAuth2 == nil {
		return oauth.Auth{Token: c.Reread(string(c.Token))}, nil
	}
	c.tokens.mu.Lock()
	defer c.tokens.mu.Unlock()
	// A token that does not say when it ends may have ended.
	if token := c.tokens.token; !token.Valid() || token.Expiry.IsZero() {
		fresh, err := c.newToken(ctx)
		if err != nil {
			return oauth.Auth{}, err
		}
		c.tokens.token = fresh
	}
	extensions := map[string]string{}
	for _, entry := range c.OAuth2.Extensions {
		extensions[entry.Key] = entry.Value
	}
	return oauth.Auth{Token: c.tokens.token.AccessToken, Extensions: extensions}, nil
}

func (c *Connection) newToken(ctx context.Context) (*oauth2.Token, error) {
	grant := clientcredentials.Config{
		ClientID: c.OAuth2.ClientID, ClientSecret: c.Reread(string(c.OAuth2.ClientSecret)),
		TokenURL: string(c.OAuth2.TokenURL), Scopes: c.OAuth2.Scopes,
	}
	client := &http.Client{
		Timeout:       c.ConnectTimeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	token, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	refusal, refused := errors.AsType[*oauth2.RetrieveError](err)
	if !refused {
		return token, err
	}
	// The body is left out, since a server may repeat the secret in it.
	err = fmt.Errorf("no token was issued: %s", strings.TrimSpace(refusal.Response.Status+" "+refusal.ErrorCode))
	if status := refusal.Response.StatusCode; status >= 500 || status == http.StatusTooManyRequests {
		return nil, err
	}
	return nil, final{err}
}
