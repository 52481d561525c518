# An MCP server with one tool. It is a shell script so that hundreds can run at once.
while read -r line; do
  id=${line#*\"id\":}
  case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"light","version":"1"}}' ;;
    *'"tools/list"'*) reply='"result":{"tools":[{"name":"ping","description":"Answers pong.","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) reply='"result":{"content":[{"type":"text","text":"pong"}]}' ;;
    *'"id":'*) reply='"error":{"code":-32601,"message":"Method not found"}' ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${id%%[,\}]*}" "$reply"
done
