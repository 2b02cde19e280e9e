package dueline

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// Config says where the servers are and how to reach them. Its zero value reads the environment.
type Config struct {
	// Address is HOST:PORT, or several with commas between, which are tried in turn when one is
	// down. Default: $DUELINE_ADDRESS, or else 127.0.0.1:7717.
	Address string
	// Token comes from `dueline token create`. Default: $DUELINE_TOKEN.
	Token string
	// TLS turns on TLS. An empty one trusts the system's roots. Default: what $DUELINE_TLS,
	// $DUELINE_TLS_CA, $DUELINE_TLS_CLIENT_CERT, $DUELINE_TLS_CLIENT_KEY and
	// $DUELINE_TLS_SERVER_NAME say. Any of them turns TLS on.
	TLS *tls.Config
	// Timeout bounds a call whose context has no deadline, retries included. Default 30 s.
	Timeout time.Duration
	// NoTLS asks for plain text, whatever the environment says.
	NoTLS bool
	// Logger gets the server's warnings about jobs that are saved. Default: [slog.Default].
	Logger *slog.Logger
}

const defaultPort = "7717"

var (
	hostAndPort  = regexp.MustCompile(`^(\[[^\]\s]+\]|[^:/\s]+)(?::(\d{1,5}))?$`)
	resolverName = regexp.MustCompile(`^(dns|unix|unix-abstract):`)
)

// An endpoint is the addresses and credentials that a client and its workers share.
type endpoint struct {
	addresses []string
	options   []grpc.DialOption
}

func newEndpoint(config Config) (*endpoint, error) {
	addresses, err := parseAddresses(cmp.Or(config.Address, os.Getenv("DUELINE_ADDRESS"), "127.0.0.1"))
	if err != nil {
		return nil, err
	}
	tlsConfig, err := config.tlsSettings()
	if err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if tlsConfig != nil {
		transport = credentials.NewTLS(tlsConfig)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		// This spares each connection a DNS query for a TXT record.
		grpc.WithDisableServiceConfig(),
		// The answers to a full batch can pass gRPC's default of 4 MiB.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxRequestBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{
			// A restarted server is found within a second; gRPC's default backs off to two minutes.
			Backoff: backoff.Config{BaseDelay: minRetryDelay, Multiplier: 2, Jitter: 0.2, MaxDelay: time.Second},
			// A host that does not answer must leave time to try the next address.
			MinConnectTimeout: 5 * time.Second,
		}),
		// Pings during a call find a silently dead connection well inside the default timeout.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
	}
	token := strings.TrimSpace(cmp.Or(config.Token, os.Getenv("DUELINE_TOKEN")))
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, invalid("token: holds characters that no token has")
	}
	if token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(token)))
	}
	return &endpoint{addresses, options}, nil
}

func parseAddresses(given string) ([]string, error) {
	var addresses []string
	for address := range strings.SplitSeq(given, ",") {
		address = strings.TrimSpace(address)
		if parts := hostAndPort.FindStringSubmatch(address); parts != nil {
			port := cmp.Or(parts[2], defaultPort)
			if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
				return nil, invalid("address: the port of %q is not between 1 and 65535", address)
			}
			addresses = append(addresses, parts[1]+":"+port)
		} else if _, err := url.Parse(address); err == nil && resolverName.MatchString(address) {
			addresses = append(addresses, address)
		} else if address != "" {
			return nil, invalid("address: %q is not of the form HOST:PORT", address)
		}
	}
	if addresses == nil {
		return nil, invalid("address: %q names no server", given)
	}
	return addresses, nil
}

// open connects only when the first call is made.
func (e *endpoint) open(address string) (*grpc.ClientConn, error) {
	options := append(slices.Clip(e.options), grpc.WithUnaryInterceptor(newVersionInterceptor()))
	if isLocal(address) {
		options = append(options, grpc.WithNoProxy())
	}
	channel, err := grpc.NewClient(address, options...)
	if err != nil {
		return nil, invalid("address: %v", err)
	}
	return channel, nil
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// A token may go without TLS, since TLS may end at a proxy on the same host.
func (bearer) RequireTransportSecurity() bool { return false }
