package dueline_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A proxy stands before a server, and can take it away and bring it back.
type proxy struct {
	address     string
	connections atomic.Int32

	mu   sync.Mutex
	down bool
	open []net.Conn
}

func startProxy(t *testing.T, target string) *proxy {
	t.Helper()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	p := &proxy{address: listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		p.setDown(true)
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.connections.Add(1)
			p.forward(client, target)
		}
	}()
	return p
}

func (p *proxy) forward(client net.Conn, target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.down {
		if server, err := net.Dial("tcp", target); err == nil {
			p.open = append(p.open, client, server)
			go pipe(client, server)
			go pipe(server, client)
			return
		}
	}
	_ = client.Close()
}

func pipe(from, to net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

// setDown cuts the open connections, and says whether new ones are cut too.
func (p *proxy) setDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
	for _, connection := range p.open {
		_ = connection.Close()
	}
	p.open = nil
}
