//! Maps the categories of a COCO label file to the class numbers of a model.

use trtbench_protocol::error::{Error, error};

/// The classes of the COCO data set, in the order in which detectors trained on it number them.
const COCO_NAMES: &str = "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,\
    fire hydrant,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,\
    backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,\
    baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,\
    apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,\
    dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,\
    refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush";
/// The COCO data set numbers its categories from 1, and skips these ids.
const UNUSED_COCO_IDS: [i64; 10] = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83];
const COCO_CLASS_COUNT: usize = 80;
/// A model whose classes are COCO's ids has this many, from 0 to 90.
const COCO_ID_COUNT: usize = 91;

/// One category of a label file.
pub struct Category {
    /// The category's id, or `None` if the id is not a whole number.
    pub id: Option<i64>,
    pub name: Option<String>,
    /// Whether any labelled box has this category.
    pub used: bool,
}

/// The categories of a label file, sorted by id. Those with no numeric id keep the file's order.
pub struct Categories(pub Vec<Category>);

impl Category {
    /// The class that has this category's name in a model trained on the COCO data set.
    fn coco_class(&self) -> Option<usize> {
        let name = self.name.as_ref()?.replace('_', " ");
        COCO_NAMES.split(',').position(|known| name.eq_ignore_ascii_case(known))
    }

    /// The id that the COCO data set has for a category of this name.
    fn coco_id(&self) -> Option<i64> {
        (1..).filter(|id| !UNUSED_COCO_IDS.contains(id)).nth(self.coco_class()?)
    }

    fn has_coco_id(&self) -> bool {
        self.id.is_some() && self.id == self.coco_id()
    }
}

impl Categories {
    /// Lists the ways in which a model may number the categories, with the likeliest first. Each
    /// gives the model's class for each category. `class_count` is the number of the model's classes,
    /// if its outputs show that number.
    pub fn numberings(&self, class_count: Option<usize>, may_give_ids: bool) -> Vec<Vec<usize>> {
        let listed = self.0.len();
        let mut numberings = Vec::from_iter(self.counted_from_zero(class_count));
        if !may_give_ids || class_count == Some(listed) {
            return numberings;
        }
        let mut by_id = vec![self.each(|category| category.id)];
        if class_count.is_none_or(|count| count == COCO_ID_COUNT) {
            by_id.insert(0, self.each(Category::coco_id));
        }
        if class_count.is_none() {
            by_id.push(self.each(|category| category.id?.checked_sub(1)));
        }
        if class_count.is_none_or(|count| count == listed + 1) {
            // The class 0 is the background.
            by_id.push(Some((1..=listed).collect()));
        }
        for classes in by_id.into_iter().flatten() {
            let are_known =
                classes.iter().all(|&class| class_count.is_none_or(|count| class < count));
            if are_known && !numberings.contains(&classes) {
                numberings.push(classes);
            }
        }
        numberings
    }

    /// The error for a model that has no numbering of the categories.
    pub fn mismatch(&self, class_count: Option<usize>) -> Error {
        let classes = match class_count {
            Some(count) => format!("{count} classes"),
            None => "classes".to_owned(),
        };
        error!(
            "the labels list {} categories, which cannot be matched to the model's {classes}", self.0.len();
            "list each of the model's classes as a category, with ids in the order of the classes"
        )
    }

    /// The class that `number` gives each category, if it gives each one.
    fn each(&self, number: fn(&Category) -> Option<i64>) -> Option<Vec<usize>> {
        self.0.iter().map(|category| usize::try_from(number(category)?).ok()).collect()
    }

    /// The class of each category in a model that counts its classes from 0, with no gaps.
    fn counted_from_zero(&self, class_count: Option<usize>) -> Option<Vec<usize>> {
        let categories = &self.0;
        let listed = categories.len();
        let in_order: Vec<usize> = (0..listed).collect();
        if class_count == Some(listed) {
            return Some(in_order);
        }

        let is_coco_model = match class_count {
            Some(count) => count == COCO_CLASS_COUNT,
            None => categories.iter().all(Category::has_coco_id),
        };
        let by_name: Option<Vec<usize>> = categories.iter().map(Category::coco_class).collect();
        if is_coco_model && by_name.is_some() {
            return by_name;
        }

        // Some labelling tools put one extra category first, as the parent of all the others.
        if class_count.is_some_and(|count| count + 1 == listed) && !categories[0].used {
            return Some(in_order.iter().map(|index| index.saturating_sub(1)).collect());
        }

        let lists_first_classes = class_count.is_none_or(|count| count > listed)
            && (self.ids_count_up_from(0) || self.ids_count_up_from(1))
            && !(is_coco_model && self.contradicts_coco_order());
        let lists_all_of_coco = class_count.is_none() && listed == COCO_CLASS_COUNT;
        (lists_first_classes || lists_all_of_coco).then_some(in_order)
    }

    fn ids_count_up_from(&self, first: i64) -> bool {
        self.0.iter().zip(first..).all(|(category, id)| category.id == Some(id))
    }

    /// Whether some category is named like a COCO class, but is not at that class's position.
    fn contradicts_coco_order(&self) -> bool {
        let mut classes = self.0.iter().map(Category::coco_class).enumerate();
        classes.any(|(position, class)| class.is_some_and(|class| class != position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Maps categories with these ids and names. No box has the category 0.
    fn classes(listed: &[(i64, &str)], class_count: Option<usize>) -> Option<Vec<usize>> {
        let categories = listed.iter().map(|&(id, name)| Category {
            id: Some(id),
            name: Some(name.into()),
            used: id > 0,
        });
        Categories(categories.collect()).numberings(class_count, false).pop()
    }

    #[test]
    fn a_partial_list_of_categories_is_matched_or_refused() {
        assert_eq!(COCO_NAMES.split(',').count(), COCO_CLASS_COUNT);
        for count in [Some(80), None] {
            let from_coco = [(3, "car"), (18, "dog"), (90, "toothbrush")];
            assert_eq!(classes(&from_coco, count), Some(vec![2, 16, 79]));
            assert_eq!(classes(&[(1, "a"), (2, "b")], count), Some(vec![0, 1]));
            assert_eq!(classes(&[(3, "a")], count), None);
        }
        assert_eq!(classes(&[(3, "car"), (18, "dog")], Some(2)), Some(vec![0, 1]));
        assert_eq!(classes(&[(0, "all"), (1, "a"), (2, "b")], Some(2)), Some(vec![0, 0, 1]));
        assert_eq!(classes(&[(1, "a"), (2, "b")], Some(1)), None);
    }
}
