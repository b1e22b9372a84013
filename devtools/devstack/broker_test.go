package devstack_test

import (
	"context"
	"encoding/binary"
	"io"
	"io/fs"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const topic = "events"

func newKafkaConfig(b devstack.Broker) *sarama.Config {
	c := sarama.NewConfig()
	c.Version = sarama.V3_0_0_0
	c.Net.SASL.Enable, c.Net.SASL.User, c.Net.SASL.Password = b.User != "", b.User, b.Password
	c.Net.MaxOpenRequests = 1
	c.Producer.Idempotent, c.Producer.RequiredAcks, c.Producer.Return.Successes = true, sarama.WaitForAll, true
	c.Consumer.Offsets.Initial = sarama.OffsetOldest
	return c
}

func startBroker(t *testing.T, dir string, opts devstack.BrokerOptions) *devstack.BrokerServer {
	b, err := devstack.StartBroker(t.Context(), dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { requireClose(t, b) })
	return b
}

func connectKafka(t *testing.T, b devstack.Broker) sarama.Client {
	client, err := sarama.NewClient(b.Brokers, newKafkaConfig(b))
	require.NoError(t, err)
	t.Cleanup(func() { requireClose(t, client) })
	return client
}

// createAndFillTopic creates the topic, which must not exist, and publishes value n times.
func createAndFillTopic(t *testing.T, client sarama.Client, value []byte, n int) {
	admin, err := sarama.NewClusterAdminFromClient(client)
	require.NoError(t, err)
	require.NoError(t, admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1}, false))
	producer, err := sarama.NewSyncProducerFromClient(client)
	require.NoError(t, err)
	defer requireClose(t, producer)
	for range n {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.ByteEncoder(value)})
		require.NoError(t, err)
	}
}

type firstRecordHandler struct{ value string }

func (*firstRecordHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*firstRecordHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (f *firstRecordHandler) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	if m, ok := <-claim.Messages(); ok {
		f.value = string(m.Value)
	}
	return nil
}

func readFirstRecord(t *testing.T, b devstack.Broker) string {
	group, err := sarama.NewConsumerGroup(b.Brokers, "readers", newKafkaConfig(b))
	require.NoError(t, err)
	defer requireClose(t, group)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var first firstRecordHandler
	require.NoError(t, group.Consume(ctx, []string{topic}, &first))
	return first.value
}

func TestBroker_StopKeepsRecordsAndWipeDeletesThem(t *testing.T) {
	t.Parallel()
	b := startBroker(t, t.TempDir(), devstack.BrokerOptions{Brokers: 3})
	client := connectKafka(t, b.Broker)
	require.Len(t, client.Brokers(), 3)
	createAndFillTopic(t, client, []byte("before"), 1)

	require.NoError(t, b.Stop())
	require.NoError(t, b.Start(t.Context()))
	require.Equal(t, "before", readFirstRecord(t, b.Broker))

	require.NoError(t, b.Wipe(t.Context()))
	createAndFillTopic(t, connectKafka(t, b.Broker), []byte("after"), 1)
	require.Equal(t, "after", readFirstRecord(t, b.Broker))
}

func TestBroker_IsReadableWithKcat(t *testing.T) {
	t.Parallel()
	b := startBroker(t, t.TempDir(), devstack.BrokerOptions{})
	createAndFillTopic(t, connectKafka(t, b.Broker), []byte("record"), 2)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, mode := range [][]string{{"-C", "-t", topic}, {"-X", "auto.offset.reset=earliest", "-G", "readers", topic}} {
		kcat := exec.CommandContext(ctx, "kcat", append([]string{
			"-b", b.Brokers[0], "-c", "2", "-X", "security.protocol=SASL_PLAINTEXT", "-X", "sasl.mechanism=PLAIN",
			"-X", "sasl.username=" + b.User, "-X", "sasl.password=" + b.Password,
		}, mode...)...)
		var stderr strings.Builder
		kcat.Stderr = &stderr
		stdout, err := kcat.Output()
		require.NoError(t, err, "kcat %v: %s", mode, &stderr)
		require.Equal(t, "record\nrecord\n", string(stdout))
	}
}

func TestBroker_RetentionKeepsNewestRecords(t *testing.T) {
	t.Parallel()
	const retentionBytes, size, count = 1 << 20, 50_000, 200
	dir := t.TempDir()
	client := connectKafka(t, startBroker(t, dir, devstack.BrokerOptions{RetentionBytes: retentionBytes}).Broker)
	createAndFillTopic(t, client, make([]byte, size), count)
	testenv.WaitUntil(t, "old segments to be deleted", func() bool {
		var total int64
		err := filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				total += info.Size()
			}
			return err
		})
		oldest, offsetErr := client.GetOffset(topic, 0, sarama.OffsetOldest)
		require.NoError(t, offsetErr)
		require.LessOrEqual(t, oldest, int64(count-retentionBytes/size))
		return err == nil && total < retentionBytes*3/2 && oldest == count-retentionBytes/size
	})
}

func TestBroker_RejectsUnknownUserWithEmptyPassword(t *testing.T) {
	t.Parallel()
	b := startBroker(t, t.TempDir(), devstack.BrokerOptions{})
	conn, err := net.Dial("tcp", b.Brokers[0])
	require.NoError(t, err)
	defer requireClose(t, conn)
	// sarama will not send an empty password, so the test encodes the SASL requests itself.
	handshake := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}
	login := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00stranger\x00")}
	var reply kmsg.Response
	for _, req := range []kmsg.Request{handshake, login} {
		_, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 1))
		require.NoError(t, err)
		var size uint32
		require.NoError(t, binary.Read(conn, binary.BigEndian, &size))
		body := make([]byte, size)
		_, err = io.ReadFull(conn, body)
		require.NoError(t, err)
		reply = req.ResponseKind()
		require.NoError(t, reply.ReadFrom(body[4:]))
	}
	require.EqualValues(t, sarama.ErrSASLAuthenticationFailed, reply.(*kmsg.SASLAuthenticateResponse).ErrorCode)
}

func TestBroker_DisconnectsOtherProtocols(t *testing.T) {
	t.Parallel()
	b := startBroker(t, t.TempDir(), devstack.BrokerOptions{})
	for _, invalidRequest := range []string{"GET / HTTP/1.1\r\n\r\n", "\x00\x00\x00\x0a\x7f\x00\x00\x00\x00\x00\x00\x00\x00\x00"} {
		conn, err := net.Dial("tcp", b.Brokers[0])
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err = io.WriteString(conn, invalidRequest)
		require.NoError(t, err)
		_, err = conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
		requireClose(t, conn)
	}
	require.Len(t, connectKafka(t, b.Broker).Brokers(), 1)
}

func TestBroker_AdvertisesProxy(t *testing.T) {
	t.Parallel()
	b := startBroker(t, t.TempDir(), devstack.BrokerOptions{})
	proxy, err := faultproxy.Start(b.Brokers[0])
	require.NoError(t, err)
	t.Cleanup(func() { requireClose(t, proxy) })
	require.NoError(t, b.Advertise(b.Brokers[0], proxy.Addr()))
	client := connectKafka(t, b.Broker)
	require.Equal(t, proxy.Addr(), client.Brokers()[0].Addr())
	createAndFillTopic(t, client, []byte("proxied"), 1)
}
