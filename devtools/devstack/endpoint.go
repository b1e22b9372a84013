package devstack

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

const (
	loopbackHost = "127.0.0.1"
	username     = "hongbao"
	endpointFile = "endpoint.json"

	// The ports are below the kernel's ephemeral range, so no outgoing connection takes the port of a stopped
	// server. That is also true of Redis Cluster's bus port, which is 10000 higher.
	firstPort, portCount = 12000, 10000
	maxBindAttempts      = 50
)

// endpoint is what a server keeps across restarts so that its URL stays valid.
type endpoint struct {
	Password string `json:"password"`
	Ports    []int  `json:"ports"`

	path string
}

// loadEndpoint reads the endpoint saved in dir, or makes and saves a new one.
func loadEndpoint(dir string) (*endpoint, error) {
	e := &endpoint{path: filepath.Join(dir, endpointFile)}
	text, err := os.ReadFile(e.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		e.Password = rand.Text()
		return e, e.save()
	case err != nil:
		return nil, err
	case json.Unmarshal(text, e) != nil || e.Password == "":
		return nil, fmt.Errorf("%s is damaged: expected JSON with a password and ports", e.path)
	}
	return e, nil
}

func (e *endpoint) save() error {
	text, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return writePrivateFile(e.path, text)
}

// bind calls listen with n ports in e.Ports: the saved ones first, then random
// ones while it fails with EADDRINUSE. The server itself is the probe, so no
// other process can take a port between a check and its use.
func (e *endpoint) bind(count int, listen func() error) (err error) {
	for attempt := range maxBindAttempts {
		if attempt > 0 || len(e.Ports) != count {
			e.Ports = make([]int, count)
			for i := range e.Ports {
				e.Ports[i] = firstPort + mathrand.IntN(portCount)
			}
		}
		if err := e.save(); err != nil {
			return err
		}
		err = listen()
		if !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}

func (e *endpoint) formatAddress(i int) string {
	return net.JoinHostPort(loopbackHost, strconv.Itoa(e.Ports[i]))
}
