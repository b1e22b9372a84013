package loadgen

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// A connection makes one call at a time. It writes requests itself, because http.Client spends
// more CPU on a call than the server under test does.
type connection struct {
	target  Target
	request Request

	conn              net.Conn
	reader            *bufio.Reader
	basePath, headers string
	writeBuffer       []byte
	body              bytes.Buffer
}

func (c *connection) dial() error {
	u, err := url.Parse(c.target.URL)
	if err != nil {
		return err
	}
	c.basePath = u.EscapedPath()
	c.headers = " HTTP/1.1\r\nHost: " + u.Host + "\r\nAuthorization: Bearer " + c.target.Key + "\r\nContent-Type: application/json\r\n"
	address := u.Host
	if u.Port() == "" {
		address += ":" + u.Scheme
	}
	conn, err := net.DialTimeout("tcp", address, 5*time.Second)
	if err != nil {
		return err
	}
	c.conn = conn
	if u.Scheme == "https" {
		c.conn = tls.Client(conn, &tls.Config{ServerName: u.Hostname()})
	}
	c.reader = bufio.NewReader(c.conn)
	return nil
}

func (c *connection) close() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

// sendRequest sends c.request. The status is 0 if there was no response.
func (c *connection) sendRequest() (status int, body []byte) {
	if c.conn == nil && c.dial() != nil {
		time.Sleep(10 * time.Millisecond) // The delay avoids a busy loop while the server is down.
		return 0, nil
	}
	r, method := &c.request, "POST "
	if len(r.Body) == 0 {
		method = "GET "
	}
	b := append(append(append(append(c.writeBuffer[:0], method...), c.basePath...), r.Path...), c.headers...)
	if len(r.IdempotencyKey) > 0 {
		b = append(append(append(b, "Idempotency-Key: "...), r.IdempotencyKey...), "\r\n"...)
	}
	b = strconv.AppendInt(append(b, "Content-Length: "...), int64(len(r.Body)), 10)
	c.writeBuffer = append(append(b, "\r\n\r\n"...), r.Body...)

	status, err := c.roundTrip()
	if err != nil {
		c.close()
		return 0, nil
	}
	return status, c.body.Bytes()
}

func (c *connection) roundTrip() (status int, err error) {
	if err := c.conn.SetDeadline(time.Now().Add(30 * time.Second)); err != nil {
		return 0, err
	}
	if _, err := c.conn.Write(c.writeBuffer); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return 0, err
	}
	c.body.Reset()
	_, err = c.body.ReadFrom(response.Body)
	_ = response.Body.Close()
	if response.Close {
		c.close()
	}
	return response.StatusCode, err
}

// A ResponseError is a response to Call that is not a 2xx.
type ResponseError struct {
	Path   string
	Status int
	Body   string
}

func (r *ResponseError) Error() string {
	return fmt.Sprintf("%s returned %d: %.300s", r.Path, r.Status, r.Body)
}

// Code is the problem's code, or empty if the body is not a problem document.
func (r *ResponseError) Code() string {
	var problem struct {
		Code string `json:"code"`
	}
	_ = json.Unmarshal([]byte(r.Body), &problem)
	return problem.Code
}

var setupClient = &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// Call makes one request, to prepare or to check a run, and decodes a 2xx response into result unless that is nil.
// Without a body it is a GET. headers are name, value, ...
func (t Target) Call(path string, body, result any, headers ...string) error {
	var requestBody bytes.Buffer
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
		if err := json.MarshalWrite(&requestBody, body); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, t.URL+path, &requestBody)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+t.Key)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := setupClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	responseBody, err := io.ReadAll(response.Body)
	switch {
	case err == nil && response.StatusCode/100 != 2:
		return &ResponseError{path, response.StatusCode, string(bytes.TrimSpace(responseBody))}
	case err != nil || result == nil:
		return err
	}
	return json.Unmarshal(responseBody, result)
}
