package client

import "net/http"

var Codes = errorCodes

func (c *Client) Transport() *http.Transport { return c.config.HTTP.Transport.(*http.Transport) }
