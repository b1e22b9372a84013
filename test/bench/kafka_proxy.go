package bench

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// startMeteredBroker gives l a separate broker behind a loopback proxy, which adds the size of each produce
// request to producedBytes. The node's metrics report only uncompressed sizes.
func (l *ledger) startMeteredBroker(ctx context.Context, producedBytes *atomic.Int64) error {
	directory, err := os.MkdirTemp(l.dir, "kafka")
	if err != nil {
		return err
	}
	broker, err := devstack.StartBroker(ctx, directory, devstack.BrokerOptions{})
	if err != nil {
		return err
	}
	rollback.Push(ctx, "metered broker", broker.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	rollback.Push(ctx, "Kafka proxy", listener.Close)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go proxyKafkaConnection(client, broker.Brokers[0], producedBytes)
		}
	}()
	proxyAddress := listener.Addr().String()
	l.env = append(l.env, "HONGBAO_KAFKA_BROKERS="+proxyAddress, "HONGBAO_KAFKA_USER="+broker.User, "HONGBAO_KAFKA_PASSWORD="+broker.Password)
	return broker.Advertise(broker.Brokers[0], proxyAddress)
}

// proxyKafkaConnection forwards client to brokerAddress until either side closes its connection.
func proxyKafkaConnection(client net.Conn, brokerAddress string, producedBytes *atomic.Int64) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", brokerAddress)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	go func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	}()
	const lengthBytes, apiKeyBytes = 4, 2
	requests := bufio.NewReader(io.TeeReader(client, server))
	for {
		header, err := requests.Peek(lengthBytes + apiKeyBytes)
		if err != nil {
			return
		}
		requestBytes := lengthBytes + int(binary.BigEndian.Uint32(header))
		if kmsg.Key(binary.BigEndian.Uint16(header[lengthBytes:])) == kmsg.Produce {
			producedBytes.Add(int64(requestBytes))
		}
		if _, err := requests.Discard(requestBytes); err != nil {
			return
		}
	}
}
