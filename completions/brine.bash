# Bash completion for brine, brine-fleet, brine-key, brine-run and brine-master. It never sends a job.

# Offers the lines of standard input that start with $cur. They are data: `compgen -W` would expand a minion's id.
_brine_offer() {
  local line quoted
  while IFS= read -r line; do
    [[ -n $line && $line == "$cur"* ]] || continue
    printf -v quoted %q "$line"
    COMPREPLY+=("$quoted")
  done
}

_brine_offer_words() {
  _brine_offer < <(printf '%s\n' "$@")
}

_brine_offer_keys() {
  _brine_offer < <(brine-key "${config[@]}" --out=key --no-color -l "$1" 2>/dev/null | grep -v ' Keys:$')
}

_brine_offer_waiting_jobs() {
  _brine_offer < <(brine-run "${config[@]}" --out=json jobs.waiting 2>/dev/null | sed -nE 's/^    "([0-9_]+)": .*/\1/p')
}

_brine() {
  local command=${COMP_WORDS[0]##*/} cur=${COMP_WORDS[COMP_CWORD]} prev=${COMP_WORDS[COMP_CWORD - 1]}
  local help word at config=() plain_words=0
  COMPREPLY=()
  # Bash splits --out=json into three words.
  if [[ $cur == = ]]; then cur=; elif [[ $prev == = ]]; then prev=${COMP_WORDS[COMP_CWORD - 2]}; fi
  help=$("${COMP_WORDS[0]}" --help 2>/dev/null)

  for ((at = 1; at < COMP_CWORD; at++)); do
    word=${COMP_WORDS[at]}
    if [[ $word != -* ]]; then
      plain_words=$((plain_words + 1))
    elif [[ $help == *" $word <"* || $help =~ \ "$word",\ --[a-z_-]+\ \< ]]; then
      [[ ${COMP_WORDS[++at]} == = ]] && at=$((at + 1))
      [[ $word == -c || $word == --config-dir ]] && config=(-c "${COMP_WORDS[at]}")
    fi
  done

  case $command:$prev in
    brine-fleet:--out) _brine_offer_words table json ;;
    brine-fleet:--stale | brine-fleet:--since) _brine_offer_words 1h 2h 12h 1d 7d ;;
    *:--out) _brine_offer_words nested highstate json yaml txt raw pprint quiet ;;
    *:--state-output) _brine_offer_words {full,terse,mixed,changes,filter}{,_id} ;;
    *:--state-verbose | *:--rotate-aes-key | *:--preserve-minions) _brine_offer_words True False ;;
    brine:--deliver-within) _brine_offer_words 10m 1h 8h 1d 7d ;;
    brine:--follow | brine-run:jobs.cancel) _brine_offer_waiting_jobs ;;
    brine-key:-l | brine-key:--list) _brine_offer_words accepted unaccepted rejected denied all ;;
    brine-key:-[ar] | brine-key:--accept | brine-key:--reject) _brine_offer_keys unaccepted ;;
    brine-key:-[dpf] | brine-key:--delete | brine-key:--print | brine-key:--finger) _brine_offer_keys all ;;
    *)
      if ((at > COMP_CWORD)); then
        return # Another option's value: bash offers file names.
      elif [[ $cur == -* ]]; then
        _brine_offer < <(grep -oE '^  (-., )?--[a-z_-]+' <<<"$help" | grep -oE -- '--.*')
        return
      fi
      case $command:$plain_words in
        brine:0) _brine_offer_keys accepted ;;
        brine:1)
          _brine_offer_words cmd.run grains.{get,item,items} pillar.{get,item,items} pkg.{install,upgrade,version} \
            saltutil.{refresh_pillar,running,sync_all} service.{restart,status} state.{apply,highstate,show_sls} \
            sys.{doc,list_functions} test.{ping,version}
          ;;
        brine-fleet:0) _brine_offer_words serve && _brine_offer_keys accepted ;;
        brine-run:0) _brine_offer < <("${COMP_WORDS[0]}" --doc | grep -oE '^[a-z_.]+') ;;
        brine-master:1) [[ $prev == swap ]] && _brine_offer_words in out ;;
        *:0) _brine_offer < <(sed -nE '/^Commands:/,/^$/s/^  ([a-z-]+).*/\1/p' <<<"$help") ;;
      esac
      ;;
  esac
}

complete -o default -F _brine brine brine-fleet brine-key brine-run brine-master
