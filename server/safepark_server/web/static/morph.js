// Makes one element like another by the fewest changes, so that focus, typing and open folds survive.
const KEPT_ATTRIBUTES = new Set(["open", "selected", "style"]);

function isAlike(old, fresh) {
  return old.nodeName === fresh.nodeName && old.id === fresh.id;
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (KEPT_ATTRIBUTES.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function nextWithId(node, id) {
  while (node && node.id !== id) node = node.nextSibling;
  return node;
}

function morphChildren(old, fresh) {
  const ids = new Set([...fresh.children].map((each) => each.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let place = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const twin = wanted.id ? nextWithId(place, wanted.id) : place;
    if (!twin || !isAlike(twin, wanted)) {
      old.insertBefore(wanted, place);
      continue;
    }
    // What stands before an element gives way to it, since moving the element would cost it its focus.
    while (place !== twin) {
      const passed = place;
      place = place.nextSibling;
      if (passed.id) old.append(passed);
      else passed.remove();
    }
    place = twin.nextSibling;
    morph(twin, wanted);
  }
  while (place) {
    const surplus = place;
    place = place.nextSibling;
    surplus.remove();
  }
}

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  copyAttributes(old, fresh);
  morphChildren(old, fresh);
}
