package registry

var DecodeNamespace = decodeNamespace
